// Finds cases by their id, group, tags, input, outputs and errors. Expectations and steps are not
// searched, since a case that should have said something must not be found as one that did.
const PLACES = {
  input: (item) => [evidenceOf(item).input].filter((place) => place !== undefined),
  output: (item) => evidenceOf(item).outputs ?? [],
  error: (item) => evidenceOf(item).errors ?? [],
};
const FIELDS = {
  id: (item) => [folded(item.id)],
  tag: (item) => [item.group, ...item.tags].map(folded),
};
for (const [field, places] of Object.entries(PLACES)) FIELDS[field] = (item) => places(item).map(foldedAt);
const foldedTexts = new Map();
const spaced = (text) => text.normalize("NFC").replace(/\s{2,}|[^\S ]/g, " ");
const folded = (text) => spaced(text).toLowerCase();

function foldedAt(place) {
  if (!foldedTexts.has(place)) foldedTexts.set(place, folded(textAt(place)));
  return foldedTexts.get(place);
}

// Words and "quoted phrases", each of which may be tied to a field, as in output:"10 days".
function termsOf(query) {
  const pattern = /(?:(id|tag|input|output|error):)?(?:["“]([^"“”]*)["”]?|(\S+))/g;
  return [...folded(query).matchAll(pattern)]
    .map(([, field, phrase, word]) => ({ fields: field ? [field] : Object.keys(FIELDS), text: phrase ?? word }))
    .filter((term) => term.text);
}

function fieldWith(item, { fields, text }) {
  return fields.find((field) => FIELDS[field](item).some((each) => each.includes(text)));
}

function search(items, query) {
  const terms = termsOf(query);
  const found = items.filter((item) => terms.every((term) => fieldWith(item, term)));
  // The words may stand in any order, but a snippet shows them together where it can.
  return { found, terms: [{ fields: Object.keys(FIELDS), text: folded(query).trim() }, ...terms] };
}

// Where a term was found, if the case's row does not show that.
function snippet(item, terms) {
  for (const term of terms) {
    const field = fieldWith(item, term);
    if (!(field in PLACES) || (field === "input" && folded(item.question).includes(term.text))) continue;
    const place = PLACES[field](item).find((each) => foldedAt(each).includes(term.text));
    const [text, start] = [spaced(textAt(place)), foldedAt(place).indexOf(term.text)];
    const end = start + term.text.length;
    const before = (start > 40 ? "…" : "") + text.slice(Math.max(0, start - 40), start);
    const after = text.slice(end, end + 60) + (text.length > end + 60 ? "…" : "");
    const quoted = element("bdi", "", before, element("mark", "", text.slice(start, end)), after);
    return [element("div", "snippet", `${field}: `, quoted)];
  }
  return [];
}
