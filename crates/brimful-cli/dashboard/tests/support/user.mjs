// Someone at a browser. They find things by role and by text, as a person does.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { LAPTOP, audit } from "./audit.mjs";
import { PATIENCE_MS } from "./waiting.mjs";

let launching;
after(async () => (await launching)?.close());

const browser = () =>
  (launching ??= chromium.launch({
    executablePath: process.env.BRIMFUL_CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
    args: ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  }));

const wholly = (text) => new RegExp(`^${text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")}$`);

class User {
  constructor(page, server) {
    this.page = page;
    this.server = server;
  }

  visit = (hash, server = this.server) => this.page.goto(`${(this.server = server).url}/${hash}`);
  find = (role, name, within = this.page) => within.getByRole(role, { name, exact: true });
  panel = (name) => this.find("region", name);
  field = (label) => this.page.getByLabel(label, { exact: true });
  row = (text, within = this.page) => within.locator("tbody > tr:not(.detail)").filter({ hasText: text });
  cell = (row, title) => row.locator(`td[data-title="${title}"]`);
  stat = (label) => this.page.locator(`.stats dt:text-is("${label}") + dd`);
  finding = (label) => this.panel("Findings").getByRole("listitem").filter({ hasText: label });
  stored = (name) => this.find("group", name).locator("pre");
  staleBar = () => this.find("status", "Freshness").locator("p");

  sees = (text, within = this.page) => within.getByText(text).first().waitFor();
  seesHeading = (name) => this.find("heading", name).waitFor();
  seesResult = (text) => this.sees(text, this.find("log", "Results"));
  /** Waits until the element's whole text is `text`, or matches it. */
  reads = (locator, text) => locator.filter({ hasText: text instanceof RegExp ? text : wholly(text) }).waitFor();
  misses = (locator) => locator.first().waitFor({ state: "detached" });

  press = (name, within) => this.find("button", name, within).click();
  follow = (name, within) => this.find("link", name, within).click();
  audit = (name) => audit(this.page, name);

  async submit(label, text) {
    await this.field(label).fill(text);
    await this.page.keyboard.press("Enter");
  }

  async answer(question, verb) {
    const dialog = this.find("dialog", question);
    await this.press(verb, dialog);
    await this.misses(dialog);
  }

  async signIn(token) {
    await this.submit("Token", token);
    await this.find("button", "Sign out").waitFor();
  }

  /** Without scrolling. */
  async hasInView(locator) {
    const { x, y, width, height } = await locator.boundingBox();
    const screen = this.page.viewportSize();
    const isInView = x >= 0 && y >= 0 && x + width <= screen.width + 1 && y + height <= screen.height + 1;
    assert.ok(isInView, `${locator} is out of view`);
  }

  async tabTo(locator) {
    await locator.waitFor();
    for (let presses = 0; presses < 80; presses++) {
      if (await locator.evaluate((element) => element === document.activeElement)) return;
      await this.page.keyboard.press("Tab");
    }
    assert.fail(`the keyboard does not reach ${locator}`);
  }
}

/** It adds to `complaints` if the page throws, breaks its content security policy, or fetches from elsewhere. */
export async function startUser(t, server, complaints, options) {
  const context = await (await browser()).newContext({ viewport: LAPTOP, timezoneId: "UTC", ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const user = new User(await context.newPage(), server);
  user.page.on("pageerror", (error) => complaints.push(error.message));
  user.page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && complaints.push(line.text()));
  user.page.on("request", (request) => request.url().startsWith("http://127.0.0.1:") || complaints.push(request.url()));
  t.after(async () => {
    const folder = process.env.BRIMFUL_SCREENSHOTS;
    if (folder) await user.page.screenshot({ path: `${folder}/last/${t.name}.png`, fullPage: true });
    await context.close();
  });
  return user;
}
