// Decisions are kept by position, so they outlive a rerun that finds other candidates.
const PLACE = `metaphase-review-${data.key}`;
const STORE = `${PLACE} ${data.digest}`;
const SAME_UM = 5;
const apartUm = (a, b) => Math.hypot((a.x - b.x) * summary.mpp_x, (a.y - b.y) * summary.mpp_y);
const inHotspot = ({ x, y }) => x >= data.field[0] - 1e-6 && y >= data.field[1] - 1e-6 && x <= data.field[2] + 1e-6 && y <= data.field[3] + 1e-6;
const isFigure = (item) => (item.label ? item.label === "mitosis" : item.score >= summary.threshold);
const review = { items: [], searched: null, unsaved: false };

// Candidates, best first, and then the decisions that belong to none.
function adopt({ decisions, searched }) {
  review.items = data.candidates.map((candidate) => ({ ...candidate, x: candidate.x_px, y: candidate.y_px }));
  review.searched = searched;
  const exact = new Map(review.items.map((item) => [`${item.x} ${item.y}`, item]));
  for (const { x, y, label } of decisions) {
    const item = exact.get(`${x} ${y}`) ?? review.items.find((other) => !other.label && apartUm(other, { x, y }) < SAME_UM);
    if (item) item.label = label;
    else review.items.push({ x, y, label });
  }
}

function decided() {
  return { decisions: review.items.filter((item) => item.label).map(({ x, y, label }) => ({ x, y, label })), searched: review.searched };
}

// Decisions of format 1 name no digest, so they go to the first image that is opened at their path.
function inherited() {
  if (!localStorage.getItem(PLACE)) return null;
  localStorage[`${PLACE} heir`] ??= STORE;
  return localStorage[`${PLACE} heir`] === STORE ? localStorage.getItem(PLACE) : null;
}

function load() {
  try {
    adopt(JSON.parse(localStorage.getItem(STORE) ?? inherited()) ?? { decisions: [], searched: null });
  } catch {
    adopt({ decisions: [], searched: null });
  }
}

function store() {
  try {
    localStorage.setItem(STORE, JSON.stringify(decided()));
    review.unsaved = false;
  } catch {
    review.unsaved = true;
  }
}

function exportReview() {
  const content = {
    format: "metaphase-review",
    format_version: 2,
    source: summary.source,
    digest: data.digest,
    size_px: [summary.width_px, summary.height_px],
    mpp: [summary.mpp_x, summary.mpp_y],
    ...decided(),
    undecided: review.items.filter((item) => !item.label).map(({ x, y }) => [x, y]),
  };
  const href = URL.createObjectURL(new Blob([JSON.stringify(content)], { type: "application/json" }));
  element("a", { href, download: `${data.name.replace(/\.[^.]*$/, "")}.review.json` }).click();
}

// The file's decisions win; those that it lacks are kept.
async function importReview(file) {
  const content = JSON.parse(await file.text());
  if (content.format !== "metaphase-review" || ![1, 2].includes(content.format_version)) throw Error("it is not a review that this page can read");
  if (`${content.size_px}` !== `${[summary.width_px, summary.height_px]}`) throw Error("it is a review of another image");
  const same = content.digest ? content.digest === data.digest : content.source === summary.source;
  if (!same && !confirm(`This review is of another file, then at ${content.source}. Use it for ${summary.source}?`)) return;
  const kept = decided().decisions.filter((own) => !content.decisions.some((other) => apartUm(own, other) < SAME_UM));
  adopt({ decisions: [...content.decisions, ...kept], searched: content.searched ?? review.searched });
}
