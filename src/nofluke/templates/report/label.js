// Shows one output at a time, keeps each label in the browser, and saves the sheet as CSV.
"use strict";

const part = (id) => document.getElementById(id);
const { rows, cells, file } = JSON.parse(part("data").textContent);

// A label is kept under its trial, so a larger sample of the same run starts with those already given.
const keyOf = (row) => `nofluke label ${row.nofluke_trial} ${row.case}`;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    part("forgetful").hidden = false;
  }
}

const labels = rows.map((row) => withStorage((storage) => storage.getItem(keyOf(row))) ?? "");
let at = Math.max(labels.indexOf(""), 0);

function show(index) {
  at = Math.min(Math.max(index, 0), rows.length - 1);
  for (const box of document.querySelectorAll("section div")) {
    box.textContent = rows[at][box.id] || "(empty)";
    box.parentNode.hidden = !rows[at][box.id] && box.id !== "output";
  }
  for (const word of ["pass", "fail"]) part(word).setAttribute("aria-pressed", labels[at] === word);
  const given = labels.filter(Boolean).length;
  part("progress").textContent = `Output ${at + 1} of ${rows.length}, case ${rows[at].case}. ${given} labelled.`;
  part("done").hidden = given < rows.length;
  scrollTo(0, 0);
}

function give(label) {
  labels[at] = label;
  withStorage((storage) => storage.setItem(keyOf(rows[at]), label));
  show(label ? at + 1 : at);
}

function save() {
  const [header, ...body] = cells;
  const lines = [header, ...body.map((row, index) => [...row.slice(0, -1), labels[index]])].map(
    (row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n",
  );
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = file;
  link.click();
}

const actions = {
  pass: () => give("pass"),
  fail: () => give("fail"),
  clear: () => give(""),
  back: () => show(at - 1),
  next: () => show(at + 1),
  save,
};
const keys = { p: "pass", f: "fail", u: "clear", arrowleft: "back", arrowright: "next", s: "save" };

for (const [id, action] of Object.entries(actions)) part(id).addEventListener("click", action);
addEventListener("keydown", (event) => {
  const action = actions[keys[event.key.toLowerCase()]];
  // A key that is held down would label outputs that nobody has read.
  if (!action || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
show(at);
