// Builds dist/, which the binary embeds. It is committed, so that building Brimful needs only cargo.
// With --check it writes nothing, and fails if dist/ is not what the source builds.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { build } from "esbuild";

process.chdir(import.meta.dirname);

const licence = readFileSync("node_modules/preact/LICENSE", "utf8").trim();
const { outputFiles } = await build({
  entryPoints: { app: "src/main.tsx", style: "src/styles/index.css" },
  outdir: "dist",
  write: false,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox128", "safari17.5"],
  banner: { js: `/*! This bundle includes Preact.\n\n${licence}\n*/` },
});

const files = outputFiles.map(({ path, text }) => [basename(path), text]);
for (const [name, text] of files) {
  // The server puts both inside the page, where these would end their element or pass for a placeholder.
  const [hazard] = /<\/script|<\/style|<!--|\/\* (script|style) \*\//i.exec(text) ?? [];
  if (hazard) throw new Error(`${name} cannot be inlined, since it holds ${hazard}`);
}

mkdirSync("dist", { recursive: true });
for (const [name, text] of [...files, ["index.html", readFileSync("src/index.html", "utf8")]]) {
  if (!process.argv.includes("--check")) writeFileSync(`dist/${name}`, text);
  else if (readFileSync(`dist/${name}`, "utf8") !== text) throw new Error(`dist/${name} is old; run \`npm run build\``);
}
