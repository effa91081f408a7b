// What must hold of every page. With BRIMFUL_SCREENSHOTS set to a folder, it also saves what it sees.

import assert from "node:assert/strict";
import axe from "axe-core";

export const LAPTOP = { width: 1366, height: 650 };
export const PHONE = { width: 390, height: 700 };

async function violations(options) {
  const { violations } = await window.axe.run(options);
  return violations.flatMap(({ id, nodes }) =>
    nodes.map(({ html, failureSummary }) => `${id}: ${html} ${failureSummary}`),
  );
}

function offScreen() {
  const width = document.documentElement.clientWidth;
  const isOff = (element) => element.getBoundingClientRect().right > width + 1;
  return [...document.querySelectorAll("body *")].filter(isOff).map((element) => element.outerHTML.slice(0, 200));
}

export async function audit(page, name) {
  const folder = process.env.BRIMFUL_SCREENSHOTS;
  const size = page.viewportSize();
  await page.locator(".loading").first().waitFor({ state: "detached" });
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const [device, viewport] of Object.entries({ phone: PHONE, laptop: LAPTOP })) {
    await page.setViewportSize(viewport);
    assert.deepEqual(await page.evaluate(offScreen), [], `${name} is too wide for a ${device}`);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      if (folder) await page.screenshot({ path: `${folder}/${name}-${device}-${colorScheme}.png`, fullPage: true });
      // A theme changes only colours, and axe is slow.
      const rules = colorScheme === "dark" ? { runOnly: ["color-contrast", "link-in-text-block"] } : {};
      const found = await page.evaluate(violations, { ...rules, resultTypes: ["violations"] });
      assert.deepEqual(found, [], `${name} on a ${device}, in the ${colorScheme} theme`);
    }
  }
  await page.setViewportSize(size);
}
