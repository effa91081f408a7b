import { Store } from "../lib/store";

const STORAGE_KEY = "brimful-token";

/** The page starts as if signed in, since a server on loopback may need no token. */
export const session = new Store<{ token?: string; isSignedOut?: boolean; reason?: string }>({
  token: sessionStorage.getItem(STORAGE_KEY) ?? undefined,
});

export function signIn(token: string) {
  sessionStorage.setItem(STORAGE_KEY, token);
  session.set({ token });
}

export function signOut(reason?: string) {
  sessionStorage.removeItem(STORAGE_KEY);
  session.set({ isSignedOut: true, reason });
}
