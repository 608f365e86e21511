// Finds cases by their id, group, tags, input and outputs. Expectations and steps are not searched,
// since a case that should have said something must not be found as one that did.
const FIELDS = {
  id: (item) => [folded(item.id)],
  tag: (item) => [item.group, ...item.tags].map(folded),
  input: (item) => [evidenceOf(item).input].filter((place) => place !== undefined).map(foldedAt),
  output: (item) => (evidenceOf(item).outputs ?? []).map(foldedAt),
};
const foldedTexts = new Map();
const spaced = (text) => text.normalize("NFC").replace(/\s{2,}|[^\S ]/g, " ");
const folded = (text) => spaced(text).toLowerCase();

function foldedAt(place) {
  if (!foldedTexts.has(place)) foldedTexts.set(place, folded(textAt(place)));
  return foldedTexts.get(place);
}

// Words and "quoted phrases", each of which may be tied to a field, as in output:"10 days".
function termsOf(query) {
  const pattern = /(?:(id|tag|input|output):)?(?:["“]([^"“”]*)["”]?|(\S+))/g;
  return [...folded(query).matchAll(pattern)]
    .map(([, field, phrase, word]) => ({ fields: field ? [field] : Object.keys(FIELDS), text: phrase ?? word }))
    .filter((term) => term.text);
}

function fieldWith(item, { fields, text }) {
  return fields.find((field) => FIELDS[field](item).some((each) => each.includes(text)));
}

// What was typed is first taken as one phrase, and as separate terms if no case has that.
function search(items, query) {
  const terms = termsOf(query);
  const having = (sought) => items.filter((item) => sought.every((term) => fieldWith(item, term)));
  const whole = [{ fields: Object.keys(FIELDS), text: folded(query).trim() }];
  const asPhrase = terms.length > 1 ? having(whole) : [];
  if (asPhrase.length) return { found: asPhrase, terms: whole };
  return { found: having(terms), terms };
}

// Where a term was found, if the case's row does not show that.
function snippet(item, terms) {
  for (const term of terms) {
    const field = fieldWith(item, term);
    if (field !== "input" && field !== "output") continue;
    const { input, outputs } = evidenceOf(item);
    const place = field === "input" ? input : outputs.find((each) => foldedAt(each).includes(term.text));
    const [text, start] = [spaced(textAt(place)), foldedAt(place).indexOf(term.text)];
    const end = start + term.text.length;
    const before = (start > 40 ? "…" : "") + text.slice(Math.max(0, start - 40), start);
    const after = text.slice(end, end + 60) + (text.length > end + 60 ? "…" : "");
    const quoted = element("bdi", "", before, element("mark", "", text.slice(start, end)), after);
    return [element("div", "snippet", `${field}: `, quoted)];
  }
  return [];
}
