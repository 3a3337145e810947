// Chooses the page from the address, and keeps the bar at the top.

import { poll } from "./api.js";
import { find, h, update } from "./dom.js";
import { groupList, groupPage } from "./groups.js";
import { overview } from "./overview.js";
import { topicList, topicPage } from "./topics.js";
import { empty, heading } from "./widgets.js";

const THEMES = ["auto", "light", "dark"];
const main = find("main");
let leaving = new AbortController();

/** @param {string} path */
function segments(path) {
  try {
    return path.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return ["malformed"];
  }
}

function route() {
  leaving.abort();
  leaving = new AbortController();
  const [path, query] = location.hash.split("?", 2);
  const [section = "", name, view] = segments(path);
  const visit = { main, query: new URLSearchParams(query), signal: leaving.signal };
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("data-section") === section ? "page" : null;
  }
  main.replaceChildren();
  if (section === "") overview(visit);
  else if (section === "topics" && !name) topicList(visit);
  else if (section === "topics") topicPage(visit, name, view === "partitions");
  else if (section === "groups" && name === undefined) groupList(visit);
  else if (section === "groups") groupPage(visit, name);
  else main.append(heading("Not found", null), empty("There is no such page", h("a", { href: "#/" }, "Go to the overview")));
}

function offerThemes() {
  const button = find("#theme");
  let theme = "auto";
  /** @param {(storage: Storage) => void} use */
  const withStorage = (use) => {
    try {
      use(localStorage);
    } catch {
      // A browser that blocks storage forgets the choice with the page.
    }
  };
  const apply = () => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  button.addEventListener("click", () => {
    theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    withStorage((storage) => storage.setItem("millrace-theme", theme));
    apply();
  });
  withStorage((storage) => (theme = storage.getItem("millrace-theme") ?? theme));
  apply();
}

/** @param {Cluster} cluster */
function showIdentity({ broker_id, version, principal }) {
  const user = principal === "User:ANONYMOUS" ? "" : ` · ${principal}`;
  update(find("#identity"), `broker ${broker_id} · v${version}${user}`);
}

addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
offerThemes();
route();
poll({ path: "cluster", everyMs: 10_000, signal: new AbortController().signal }, showIdentity, () => {});
