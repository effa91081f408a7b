import { render } from "preact";

render(<h1>Brimful</h1>, document.body);
