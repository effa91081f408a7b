import { Filters } from "../../components/Filters";
import { NotFound, Page } from "../../components/Page";
import { Redirect } from "../../components/Redirect";
import { Tabs } from "../../components/Tabs";
import { useOverview } from "../../hooks/overview";
import { link, useAddress } from "../../lib/address";
import { KeyList } from "./KeyList";
import { KeyResult } from "./KeyResult";

export function OncePage({ name }: { name?: string }) {
  const { once: names } = useOverview();
  const { key } = useAddress().query;
  if (!name && names[0]) return <Redirect to={link(["once", names[0]])} />;
  if (!name || !names.includes(name)) return <NotFound text="There is no such `once` that you may see." />;
  const tabs = names.map((other) => ({ label: other, href: link(["once", other]), isCurrent: other === name }));
  return (
    <Page title={`Once: ${name}`}>
      {names.length > 1 && <Tabs name="Once" tabs={tabs} />}
      <Filters fields={[{ name: "key", label: "A key, or its start" }]} verb="Find" />
      {key && <KeyResult name={name} onceKey={key} />}
      <KeyList name={name} prefix={key} />
    </Page>
  );
}
