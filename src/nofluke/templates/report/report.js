// Lists the cases a page at a time. The URL's fragment holds the filters and one open case.
const PAGE = 100;
const CONTROLS = { q: "search", status: "status", history: "history", group: "group" };
const { cases, columns, cells, runs = [], runName } = JSON.parse(byId("case-data").textContent);
const hasHistory = !byId("history").hidden;
const opened = new Set();
let matches = [];
let terms = [];
let drawn = 0;
let isTyping = false;
let shownFragment;

cases.forEach((item, index) => {
  item.index = index;
  item.group ??= "";
  item.question ??= "";
  item.tags ??= [];
});

function countsText(counts) {
  const [passes, failures, errors] = counts ?? [0, 0, 0];
  const parts = passes + failures ? [`${passes}/${passes + failures} passed`] : [];
  if (errors) parts.push(`${errors} errored`);
  return parts.join(", ") || "not run";
}

function cell(index, position) {
  const [passes, failures, errors] = cells[index] ?? [0, 0, 0];
  const made = element("i", "cell");
  made.title = `${runs[position]}: ${countsText(cells[index])}`;
  made.classList.toggle("absent", passes + failures + errors === 0);
  made.classList.toggle("errored", errors > 0);
  if (failures) {
    made.classList.add("failed");
    // Keep a single failure, or a single pass, visible among many trials.
    const share = passes ? Math.min(85, Math.max(20, (100 * failures) / (passes + failures))) : 100;
    made.style.setProperty("--share", `${share}%`);
  }
  return made;
}

function statusWord(tag, word) {
  const made = element(tag, "status", word);
  made.dataset.word = word;
  return made;
}

function figureCell(text, at) {
  const made = element("td", "figure", text);
  made.dataset.title = columns[at];
  return made;
}

function stripCell(item) {
  const strip = element("div", "", item.cells.map(cell));
  const failedIn = item.cells.filter((index) => cells[index]?.[1]).length;
  strip.setAttribute("role", "img");
  strip.setAttribute("aria-label", `a failure in ${failedIn} of ${runs.length} runs`);
  return element("td", "strip", strip);
}

function caseRow(item) {
  const changed = item.replay === "changed" ? [element("b", "", "changed"), " "] : [];
  const labels = [item.group, ...item.tags].filter(Boolean).join(", ");
  const button = element("button", "", element("bdi", "id", item.id), element("small", "", changed, labels));
  button.type = "button";
  button.setAttribute("aria-expanded", String(opened.has(item.id)));
  const name = element("th", "", button);
  if (item.question) name.append(element("div", "question", element("bdi", "", item.question)));
  if (item.why) name.append(element("div", "why", item.why));
  name.append(...snippet(item, terms));
  name.scope = "row";
  const row = element("tr", "case", name, statusWord("td", item.status), item.figures.map(figureCell));
  const past = item.history ? [statusWord("span", item.history), ` ${item.rate}`] : [];
  if (hasHistory) row.append(element("td", "recent whole", past));
  if (item.cells) row.append(stripCell(item));
  button.addEventListener("click", () => {
    const wasOpen = opened.delete(item.id);
    button.setAttribute("aria-expanded", String(!wasOpen));
    if (wasOpen) row.nextElementSibling.remove();
    else {
      opened.add(item.id);
      row.after(detailRow(item));
    }
    remember(false);
  });
  return row;
}

function detailRow(item) {
  const remarks = (item.remarks ?? []).map((text) => element("p", "", text));
  const link = element("a", "permalink", "Link to this case");
  link.href = `#${new URLSearchParams({ case: item.id })}`;
  remarks.push(element("p", "quiet", item.source ? `Defined at ${item.source} · ` : "", link));
  const body = element("td", "", remarks, caseBody(item));
  body.colSpan = byId("heat").rows[0].cells.length;
  if (runs.length > 1) {
    const lines = item.cells.map((index, at) => `${runs[at]}: ${countsText(cells[index])}`);
    body.append(element("details", "", element("summary", "", "Run by run"), box(lines.reverse().join("\n"))));
  }
  return element("tr", "detail", body);
}

function drawMore() {
  const rows = matches.slice(drawn, drawn + PAGE).map((item) => {
    const row = byId("rows").appendChild(caseRow(item));
    if (opened.has(item.id)) row.after(detailRow(item));
    return row;
  });
  drawn += rows.length;
  const left = matches.length - drawn;
  byId("more").hidden = left === 0;
  byId("more").textContent = `Show ${Math.min(left, PAGE)} more of ${left.toLocaleString("en")}`;
  return rows;
}

function filter() {
  const fits = (item, key) => !byId(key).value || item[key] === byId(key).value;
  const chosen = cases.filter((item) => ["status", "history", "group"].every((key) => fits(item, key)));
  ({ found: matches, terms } = search(chosen, byId("search").value));
  // An open case from far down the list comes first, so its link need not draw every row.
  const isFar = (item, at) => at >= PAGE && opened.has(item.id);
  matches = [...matches.filter(isFar), ...matches.filter((item, at) => !isFar(item, at))];
  byId("unknown").hidden = true;
  const [found, all] = [matches.length, cases.length].map((count) => count.toLocaleString("en"));
  byId("count").textContent = matches.length ? `${found} of ${all} cases` : "No case matches";
  byId("rows").replaceChildren();
  drawn = 0;
  drawMore();
}

// A search is one step of the browser's history, however many keys it took.
function remember(byTyping) {
  const state = new URLSearchParams();
  for (const [key, id] of Object.entries(CONTROLS)) if (byId(id).value) state.set(key, byId(id).value);
  if (opened.size) state.set("case", [...opened].at(-1));
  history[byTyping && isTyping ? "replaceState" : "pushState"](null, "", `#${state}`);
  [isTyping, shownFragment] = [byTyping, location.hash];
}

function restore() {
  if (location.hash === shownFragment) return;
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [key, id] of Object.entries(CONTROLS)) {
    byId(id).value = state.get(key) ?? "";
    if (byId(id).selectedIndex < 0) byId(id).value = "";
  }
  opened.clear();
  for (const id of state.getAll("case")) opened.add(id);
  [isTyping, shownFragment] = [false, location.hash];
  filter();
  if (opened.size) reveal([...opened].at(-1));
}

function reveal(id) {
  const at = matches.findIndex((item) => item.id === id);
  if (at < 0) {
    const why = cases.some((item) => item.id === id) ? "The filters hide the case " : "This page has no case ";
    byId("unknown").replaceChildren(why, element("bdi", "", `"${id}"`), ".");
    byId("unknown").hidden = false;
    byId("cases").scrollIntoView();
    return;
  }
  const button = byId("rows").querySelectorAll(".case button")[at];
  button.focus({ preventScroll: true });
  button.scrollIntoView();
}

for (const id of Object.values(CONTROLS)) {
  byId(id).addEventListener("input", () => {
    filter();
    remember(id === "search");
  });
}
for (const link of document.querySelectorAll(".to-case")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (location.hash !== link.hash) history.pushState(null, "", link.hash);
    shownFragment = undefined;
    restore();
  });
}
// A link within the page must not replace the fragment.
for (const link of document.querySelectorAll(".to-part")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    byId(link.hash.slice(1)).scrollIntoView();
    byId(link.hash.slice(1)).focus();
  });
}
byId("more").addEventListener("click", () => drawMore()[0].querySelector("button").focus());
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("search").focus();
  }
});
window.addEventListener("popstate", restore);
window.addEventListener("hashchange", restore);
restore();
