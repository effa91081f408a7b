import { useLayoutEffect, useState } from "preact/hooks";
import { ApiError, messageOf, request } from "../api/client";
import { signIn } from "../api/session";
import { dashboard } from "../api/urls";
import { Button } from "../components/Button";
import { Callout } from "../components/Callout";
import { Field, Form } from "../components/Form";
import { useTitle } from "../components/Page";
import { Prose } from "../components/Prose";
import { Brand } from "./Brand";

const TIMEOUT_MS = 10_000;

export function SignIn({ reason }: { reason?: string }) {
  const [typed, setTyped] = useState("");
  const [error, setError] = useState(reason);
  const [isBusy, setBusy] = useState(false);
  useTitle("Sign in");
  useLayoutEffect(() => document.querySelector("input")?.focus(), []);

  async function submit() {
    // The token goes in a header, which takes only ASCII.
    const token = typed.trim().replace(/[^ -~]/g, "?");
    setError(undefined);
    setBusy(true);
    try {
      await request(dashboard(["overview"]), { token, timeout: TIMEOUT_MS });
      signIn(token);
    } catch (error) {
      setError(
        error instanceof ApiError && error.status === 401 ? "That is not this server's token." : messageOf(error),
      );
      setBusy(false);
    }
  }

  return (
    <main class="sign-in">
      <p class="brand">
        <Brand />
      </p>
      <Form class="panel stack" onSubmit={submit}>
        <h1>Sign in</h1>
        <Field
          label="Token"
          hint="It is server.token in the settings, or one of server.tokens. This tab keeps it until it is closed."
          value={typed}
          onValue={setTyped}
          input={{ type: "password", required: true, autocomplete: "current-password" }}
        />
        {error && (
          <div role="alert">
            <Callout tone="bad">
              <Prose text={error} />
            </Callout>
          </div>
        )}
        <Button look="primary" isBusy={isBusy}>
          Sign in
        </Button>
      </Form>
    </main>
  );
}
