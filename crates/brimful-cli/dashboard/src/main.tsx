import { render } from "preact";
import { ignoreRepeats } from "./lib/repeats";
import { App } from "./shell/App";

ignoreRepeats();
render(<App />, document.body.appendChild(document.createElement("div")));
