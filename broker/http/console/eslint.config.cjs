const js = require("@eslint/js");

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

module.exports = [
  js.configs.recommended,
  {
    rules: {
      // tsc checks names, and knows the browser's.
      "no-undef": "off",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...MARKUP.map((property) => ({ property, message: "Use dom.js." }))],
    },
  },
];
