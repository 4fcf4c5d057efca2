// Chooses the page from the address, and the theme.
"use strict";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const themeButton = document.getElementById("theme");
let shown = {};
let chosenTheme = null;

// Some browsers refuse storage to a page that was opened from a file.
function remembered(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function route() {
  const system = prefersDark.matches ? "dark" : "light";
  const theme = chosenTheme ?? remembered((storage) => storage.getItem("perfbot-theme")) ?? system;
  document.documentElement.dataset.theme = theme;
  themeButton.textContent = theme === "dark" ? "Light" : "Dark";
  themeButton.onclick = () => {
    chosenTheme = theme === "dark" ? "light" : "dark";
    remembered((storage) => storage.setItem("perfbot-theme", chosenTheme));
    route();
  };

  const state = view();
  const benchmark = state.get("benchmark");
  // Anything else in the address updates the page in place.
  const key = JSON.stringify([theme, benchmark, ...["metric", "params", "scale"].map((name) => state.get(name))]);
  if (key !== shown.key) {
    const main = document.querySelector("main");
    shown.page?.close();
    main.replaceChildren();
    if (benchmark !== shown.benchmark) scrollTo(0, 0);
    shown = { key, benchmark, page: benchmark === null ? overviewPage(main) : benchmarkPage(main, state) };
  }
  shown.page.update(state);
}

document.getElementById("repository").textContent = site.title;
addEventListener("hashchange", route);
prefersDark.addEventListener("change", route);
route();
