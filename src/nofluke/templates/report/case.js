"use strict";
// Draws one opened case. Text is only ever added as a text node.
const byId = (id) => document.getElementById(id);
const OUTCOMES = { pass: "passed", fail: "failed", error: "errored" };
let evidence;

// The evidence is most of the file, so it is parsed when first wanted.
function evidenceOf(item) {
  evidence ??= JSON.parse(byId("trial-data").textContent);
  return evidence.cases[item.index];
}

const textAt = (place) => evidence.texts[place];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) made.append(child);
  return made;
}

// One of our own sentences. Every second part is set as code.
function sentence(className, parts) {
  return element("p", className, parts.map((part, at) => (at % 2 ? element("code", "", part) : part)));
}

// A text in a box of limited height.
function box(text, marks = []) {
  const made = element("pre", "text", marked(text, marks));
  made.dir = "auto";
  if (text.length > 300 || text.split("\n").length > 8) made.tabIndex = 0;
  return made;
}

// `marks` count code points, as Python does.
function marked(text, marks) {
  if (!marks.length) return [text];
  const [letters, pieces] = [Array.from(text), []];
  let at = 0;
  for (const [start, end] of marks) {
    pieces.push(letters.slice(at, start).join(""), element("mark", "", letters.slice(start, end).join("")));
    at = end;
  }
  return [...pieces, letters.slice(at).join("")];
}

function labelled(className, label, content) {
  return element("div", className, element("h4", "", label), content);
}

function groupLine([outcome, count, first, what, ...reasons], boxes) {
  const line = element("li", "group", element("b", `outcome ${outcome}`, `${count.toLocaleString("en")} ×`));
  const body = element("div", "", element("span", "what", isolated(textAt(what))));
  const trial = boxes.get(first);
  if (trial?.matches("details")) {
    const button = element("button", "link", `trial ${first}`);
    button.type = "button";
    button.addEventListener("click", () => {
      trial.open = true;
      trial.querySelector("summary").focus();
      trial.scrollIntoView({ block: "nearest" });
    });
    body.append(" ", button);
  }
  body.append(...reasons.map((place) => element("div", "quiet", isolated(textAt(place)))));
  line.append(body);
  return line;
}

// Quoted text keeps its own writing direction, apart from our words around it.
function isolated(text) {
  const [start, end] = [text.indexOf('"') + 1, text.lastIndexOf('"')];
  if (end < start) return [text];
  return [text.slice(0, start), element("bdi", "", text.slice(start, end)), text.slice(end)];
}

function section([title, groups, more], boxes) {
  const list = element("ul", "groups", groups.map((group) => groupLine(group, boxes)));
  const rest = more ? [element("p", "quiet", `and ${more.toLocaleString("en")} more`)] : [];
  return element("div", "", element("h3", "", textAt(title)), list, rest);
}

// Up to their first difference the two texts are alike, so one position serves both.
function scrollToDifference(pair) {
  const tops = [...pair.querySelectorAll("mark:first-of-type")].map((mark) => mark.offsetTop);
  if (!tops.length) return;
  for (const text of pair.querySelectorAll(".text")) text.scrollTop = Math.min(...tops) - text.clientHeight / 2;
}

function contrast({ heads, rows }) {
  const names = heads.map(([, title]) => textAt(title));
  const made = element("div", "contrast", element("h3", "", "Side by side"));
  const headings = heads.map(([outcome], at) => element("b", `outcome ${outcome}`, names[at]));
  made.append(element("div", "pair heads", headings));
  for (const [title, ...sides] of rows) {
    const boxes = sides.map(([label, text, marks], at) => {
      const caption = element("div", "caption", element("span", "whose", names[at]), textAt(label));
      return element("div", `side ${heads[at][0]}`, caption, box(textAt(text), marks));
    });
    const pair = element("div", "pair", boxes);
    made.append(element("h4", "", textAt(title)), pair);
    requestAnimationFrame(() => scrollToDifference(pair));
  }
  return made;
}

function difference([title, lines]) {
  const drawn = lines.map(([sign, text, marks]) => {
    const tag = { "-": "del", "+": "ins" }[sign] ?? "span";
    return element(tag, "", element("b", "", sign), element("pre", "", marked(textAt(text), marks)));
  });
  const heading = element("h3", "", textAt(title), " ", element("span", "legend", "(- before, + now)"));
  return element("div", "", heading, element("div", "diff", drawn));
}

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

// The id keeps its own writing direction, and one that starts with a dash must not read as an option.
function showCommand(id) {
  const [before, after] = id.startsWith("-") ? ["--all -- ", ""] : ["", " --all"];
  return element("code", "command", `nofluke show ${before}`, element("bdi", "", shellWord(id)), ` ${shellWord(runName)}${after}`);
}

function trialBox([name, outcome, facts, parts, steps]) {
  const about = [element("b", `outcome ${outcome}`, OUTCOMES[outcome]), ` trial ${name}`];
  if (textAt(facts)) about.push(element("span", "facts", `, ${textAt(facts)}`));
  const areKept = Array.isArray(steps);
  if (!parts.length && !(areKept ? steps.length : steps)) return element("div", "trial bare", about);
  const pair = (label, text) => [element("dt", "", label), element("dd", "", text)];
  const numbered = areKept
    ? steps.flatMap(([label, text], at) => pair(`${at + 1}. ${textAt(label)}`, box(textAt(text))))
    : steps
      ? pair("Steps", `${steps}, left out of this page`)
      : [];
  const rest = parts.flatMap(([label, text]) => pair(textAt(label), box(textAt(text))));
  const preview = element("bdi", "preview", parts.length ? textAt(parts[0][1]).slice(0, 200) : "");
  return element("details", "trial", element("summary", "", about, preview), element("dl", "", numbered, rest));
}

function caseBody(item) {
  const found = evidenceOf(item);
  const command = showCommand(item.id);
  if (!found) return [element("p", "quiet", "This page had no room for the trials. See ", command)];
  const { sections = [], contrasts = [], trials = [], notes = [] } = found;
  const boxes = new Map(trials.map((trial) => [trial[0], trialBox(trial)]));
  const asked = [["Input", found.input], ["Expected", found.expect]]
    .filter(([, text]) => text !== undefined)
    .map(([label, text]) => labelled(label.toLowerCase(), label, box(textAt(text))));
  const body = [
    ...(asked.length ? [element("div", "pair", asked)] : []),
    ...(found.difference ? [difference(found.difference)] : []),
    ...sections.map((each) => section(each, boxes)),
    ...contrasts.map(contrast),
    ...notes.map((note) => sentence("quiet lacks", textAt(note).split("`"))),
  ];
  if (!trials.length) return body;
  const [first] = boxes.values();
  if (first.matches("details")) first.open = true;
  const more = found.more ? `${found.more.toLocaleString("en")} more trials are not listed. ` : "";
  const hint = found.cut ? `${more}Part of this case was left out to keep the page small. All of it: ` : "In a terminal: ";
  const list = element("div", "trials", [...boxes.values()]);
  return [...body, element("h3", "", "Trials"), list, element("p", "quiet", hint, command)];
}
