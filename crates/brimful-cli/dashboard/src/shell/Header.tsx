import { useLayoutEffect, useState } from "preact/hooks";
import type { Overview } from "../api/fleet";
import { session, signOut } from "../api/session";
import { Button } from "../components/Button";
import { Form, VERBATIM } from "../components/Form";
import { Icon } from "../components/Icon";
import { Tabs } from "../components/Tabs";
import { SEVERITY_TONES, isTrouble } from "../findings/kinds";
import { go, link, useAddress } from "../lib/address";
import { formatCount, formatNumber } from "../lib/format";
import { Brand } from "./Brand";
import { Liveness } from "./StaleBar";

function SearchBox() {
  const { q = "" } = useAddress().query;
  const [text, setText] = useState(q);
  useLayoutEffect(() => setText(q), [q]);
  return (
    <Form class="search" role="search" onSubmit={() => text.trim() && go(link(["search"], { q: text.trim() }))}>
      <Icon name="search" />
      <input
        {...VERBATIM}
        type="search"
        aria-label="Find a message by id or key"
        placeholder="Message id or key"
        value={text}
        onInput={({ currentTarget }) => setText(currentTarget.value)}
      />
    </Form>
  );
}

function Sections({ overview }: { overview: Overview }) {
  const [current = "queues"] = useAddress().path;
  const tab = (label: string, section: string) => ({ label, href: link([section]), isCurrent: section === current });
  const trouble = overview.findings.filter(isTrouble);
  const count = trouble[0] && (
    <span class={`count ${SEVERITY_TONES[trouble[0].severity]}`} title={formatCount(trouble.length, "problem")}>
      {formatNumber(trouble.length)}
    </span>
  );
  return (
    <Tabs
      name="Sections"
      tabs={[
        { ...tab("Overview", "queues"), href: link([]), extra: count },
        tab("Servers", "servers"),
        overview.has_schedules && tab("Schedules", "schedules"),
        overview.once.length > 0 && tab("Once", "once"),
        overview.push_workers !== null && tab("Push", "notifications"),
      ]}
    />
  );
}

export const Header = ({ overview }: { overview?: Overview }) => (
  <header>
    <button type="button" class="button skip" onClick={() => document.querySelector("main")?.focus()}>
      Skip to the content
    </button>
    <a class="brand" href={link([])}>
      <Brand />
    </a>
    {overview && <Sections overview={overview} />}
    <SearchBox />
    <div class="row session">
      {overview && <Liveness isDraining={overview.is_draining} />}
      {session.get().token && <Button onClick={() => signOut()}>Sign out</Button>}
    </div>
  </header>
);
