import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { type Options, messageOf, request } from "../api/client";
import type { Overview } from "../api/fleet";
import { session, signOut } from "../api/session";
import { dashboard } from "../api/urls";
import { Callout } from "../components/Callout";
import { Loaded } from "../components/Loaded";
import { OverviewContext, WHOLE_PAGE, useIsOutOfTouch } from "../hooks/overview";
import { usePoll } from "../hooks/poll";
import { useAddress } from "../lib/address";
import { setServerTime } from "../lib/clock";
import { useStore } from "../lib/store";
import { Header } from "./Header";
import { Notices, clearNotices } from "./Notices";
import { Questions, dropQuestions } from "./Questions";
import { Routes } from "./Routes";
import { SignIn } from "./SignIn";
import { StaleBar } from "./StaleBar";

/** The overview never waits long for a broker, so a late answer means that the server itself is stuck. */
const OVERVIEW_TIMEOUT_MS = 7000;

async function readOverview(url: string, options: Options) {
  const overview = await request<Overview>(url, options);
  setServerTime(overview.now);
  return overview;
}

function Main({ page, children }: { page: string; children: ComponentChildren }) {
  const main = useRef<HTMLElement>(null);
  const shown = useRef(page);
  const [error, retry] = useErrorBoundary();
  // A new page starts at its top, as after a real navigation. A new filter leaves the reader where they are.
  useLayoutEffect(() => {
    if (shown.current === page) return;
    shown.current = page;
    retry();
    dropQuestions();
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [page, retry]);
  return (
    <main ref={main} tabIndex={-1} class={useIsOutOfTouch() ? "stack is-stale" : "stack"}>
      {error ? <Callout tone="bad">This page failed, so reload it: {messageOf(error)}</Callout> : children}
    </main>
  );
}

function Dashboard() {
  const { path } = useAddress();
  const overview = usePoll(WHOLE_PAGE, dashboard(["overview"]), { read: readOverview, timeout: OVERVIEW_TIMEOUT_MS });
  const { data, error } = overview;
  const isDenied = error?.status === 401 || error?.status === 403;
  useEffect(() => {
    if (isDenied) signOut(session.get().token && "The server no longer takes that token.");
  }, [isDenied]);
  useEffect(
    () => () => {
      clearNotices();
      dropQuestions();
    },
    [],
  );
  if (isDenied) return null;
  return (
    <OverviewContext.Provider value={data}>
      <Header overview={data} />
      <Main page={path.join("/")}>
        <Loaded from={overview}>{() => <Routes path={path} />}</Loaded>
      </Main>
      <footer>
        <Notices />
        <StaleBar />
      </footer>
      <Questions />
    </OverviewContext.Provider>
  );
}

export function App() {
  const { isSignedOut, reason } = useStore(session);
  return isSignedOut ? <SignIn reason={reason} /> : <Dashboard />;
}
