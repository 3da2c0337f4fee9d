// Look like the TensorBoard around this frame, which does not style its plugins.

import { element } from "./dom.js";

/** Take over its fonts, and follow its switch between light and dark. */
export function followTheme(onchange) {
  const outer = window.parent.document;
  const fonts = [...outer.styleSheets]
    .filter((sheet) => !sheet.href)
    .flatMap((sheet) => [...sheet.cssRules])
    .filter((rule) => rule instanceof window.parent.CSSFontFaceRule);
  document.head.append(element("style", {}, fonts.map((rule) => rule.cssText).join("\n")));

  const apply = () => {
    const isDark = outer.body.classList.contains("dark-mode");
    if (isDark === document.documentElement.classList.contains("dark")) return;
    document.documentElement.classList.toggle("dark", isDark);
    onchange();
  };
  new MutationObserver(apply).observe(outer.body, { attributeFilter: ["class"] });
  apply();
}

/** Return one of style.css's colours, for what is not drawn by CSS. */
export function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
