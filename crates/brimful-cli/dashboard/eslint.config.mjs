import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import globals from "globals";
import ts from "typescript-eslint";

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  ...ts.configs.strict.map((config) => ({ ...config, files: ["src/**/*.{ts,tsx}"] })),
  {
    files: ["src/**/*.{ts,tsx}"],
    plugins: { hooks },
    rules: { "hooks/rules-of-hooks": "error", "hooks/exhaustive-deps": "error", eqeqeq: "error" },
  },
  // A test hands some of its functions to the browser.
  { files: ["**/*.mjs"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
