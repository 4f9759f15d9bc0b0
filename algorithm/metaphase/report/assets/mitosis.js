const PAGE = 32;
const COLOURS = { figure: "#00e676", accepted: "#00e676", added: "#00e676", near: "#ffd600", rejected: "#ff5252" };
const WORDS = { figure: "figure", accepted: "✓ accepted", added: "✓ added", near: "near miss", rejected: "✕ rejected" };
let place = 0;

const listed = () => (byId("filter").value === "hotspot" ? review.items.filter(inHotspot) : review.items);
const isSearched = () => `${review.searched}` === `${data.field}`;

function stateOf(item) {
  if (!item.label) return isFigure(item) ? "figure" : "near";
  return item.label === "lookalike" ? "rejected" : item.score == null ? "added" : "accepted";
}

// A point that the reader added has no crop of its own, so one is cut from the hotspot.
function pictureOf(item) {
  if (item.picture) return item.picture;
  const canvas = element("canvas", { width: 256, height: 256 });
  const [pen, scale] = [canvas.getContext("2d"), (256 * summary.mpp) / data.context_um];
  pen.setTransform(scale, 0, 0, scale, 128 - item.x * scale, 128 - item.y * scale);
  for (const { image, box } of field.tiles) pen.drawImage(image, ...box);
  return canvas.toDataURL();
}

function showCount() {
  const hot = review.items.filter(inHotspot);
  const count = hot.filter(isFigure).length;
  const { count_per_mm2, count_per_mm2_interval, nottingham, nuclei, count_per_1000_nuclei } = data.by_count[count] ?? {};
  const interval = count_per_mm2_interval?.map((bound) => number(bound, 1)).join(" to ");
  const hotspot = summary.hotspot;
  showFigures(
    [
      ["count", "Mitoses in the hotspot", number(count), `${hotspot.count} detected, in ${area(hotspot.tissue_area_mm2)} of tissue`],
      ["rate", "Per mm² of its tissue", number(count_per_mm2, 1), interval ? `95% Poisson interval ${interval}` : ""],
      nottingham && ["score", "Nottingham mitotic score", number(nottingham.score), nottingham.reason ?? "for invasive breast carcinoma only"],
      nuclei != null && ["index", "Per 1,000 nuclei", number(count_per_1000_nuclei, 1), `${number(nuclei)} nuclei of all kinds in the hotspot`],
      ["total", "In all tissue", number(review.items.filter(isFigure).length), area(summary.tissue_area_mm2)],
      ["reviewed", "Reviewed in the hotspot", `${hot.filter((item) => item.label).length} of ${hot.length}`, "unreviewed figures count as detected"],
    ].filter(Boolean),
  );
  showNotes(
    [
      !summary.region && "The search was not limited to outlined tumour. Check that the hotspot lies in tumour.",
      nottingham?.spans_cut_off && "The interval spans a cut-off of the score, so another field could score differently.",
      review.unsaved && "This browser does not keep your decisions. Export them before you close the page.",
    ].filter(Boolean),
  );
}

function showGallery() {
  const items = listed();
  place = Math.max(0, Math.min(place, items.length - 1));
  const first = place - (place % PAGE);
  const cards = items.slice(first, first + PAGE).map((item, index) =>
    element(
      "button",
      { className: `card ${stateOf(item)} ${first + index === place ? "selected" : ""}`, onclick: () => select(first + index) },
      element("div", { className: "crop" }, element("img", { src: pictureOf(item), alt: "" })),
      element("span", {}, element("span", {}, WORDS[stateOf(item)]), number(item.score, 2)),
    ),
  );
  byId("gallery").replaceChildren(...(cards.length ? cards : ["Nothing to review."]));
  byId("page").textContent = `${Math.min(first + 1, items.length)}–${first + cards.length} of ${number(items.length)}`;
  byId("previous").disabled = !first;
  byId("next").disabled = first + PAGE >= items.length;

  const item = items[place];
  byId("detail").hidden = !item;
  if (!item) return;
  byId("detail").querySelector("img").src = pictureOf(item);
  byId("facts").textContent = [
    item.score != null && `score ${number(item.score, 2)}`,
    item.atypical != null && `atypical ${number(item.atypical, 2)}`,
    `${inHotspot(item) ? "in" : "outside"} the hotspot, at ${Math.round(item.x)}, ${Math.round(item.y)} px`,
    `${data.context_um} µm across`,
  ].filter(Boolean).join(" · ");
}

function show() {
  byId("searched").checked = isSearched();
  showCount();
  showGallery();
  field.redraw();
}

function select(index) {
  place = index;
  show();
  const item = listed()[place];
  if (item && inHotspot(item) && field.zoom > 1) field.look(item.x, item.y, field.zoom);
  document.querySelector(".selected")?.scrollIntoView({ block: "nearest" });
}

function decide(label) {
  const item = listed()[place];
  if (!item) return;
  item.label = label;
  if (!label && item.score == null) review.items.splice(review.items.indexOf(item), 1);
  store();
  select(place + (label ? 1 : 0));
}

function addFigure(event) {
  const [x, y] = field.at(event).map((position) => Math.round(position * 100) / 100);
  if (x < field.box[0] || y < field.box[1] || x > field.box[2] || y > field.box[3]) return;
  let item = review.items.find((other) => apartUm(other, { x, y }) < 1.5 * SAME_UM);
  if (!item) review.items.push((item = { x, y }));
  item.label = "mitosis";
  store();
  place = listed().indexOf(item);
  show();
}

const field = makeViewers((pen, scale) => {
  const selected = listed()[place];
  for (const item of review.items.filter(inHotspot)) {
    pen.strokeStyle = COLOURS[stateOf(item)];
    pen.lineWidth = (item === selected ? 4 : 1.5) / scale;
    drawRing(pen, item.x, item.y, Math.max(12 / summary.mpp, 6 / scale));
  }
});

const KEYS = {
  a: () => decide("mitosis"),
  r: () => decide("lookalike"),
  u: () => decide(undefined),
  arrowleft: () => select(place - 1),
  arrowright: () => select(place + 1),
};
addEventListener("keydown", (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
addEventListener("storage", () => (load(), show())); // the same page in another tab
addEventListener("beforeunload", (event) => review.unsaved && event.preventDefault());
addEventListener("load", showGallery); // by now the hotspot's tiles are decoded
byId("field-title").textContent = `Hotspot, ${summary.hotspot.area_mm2} mm²`;
byId("field").ondblclick = addFigure;
byId("accept").onclick = KEYS.a;
byId("reject").onclick = KEYS.r;
byId("undo").onclick = KEYS.u;
byId("previous").onclick = () => select(place - (place % PAGE) - PAGE);
byId("next").onclick = () => select(place - (place % PAGE) + PAGE);
byId("filter").onchange = () => select(0);
byId("searched").onchange = (event) => {
  review.searched = event.target.checked ? data.field : null;
  store();
};
byId("export").onclick = exportReview;
byId("import").onclick = () => byId("file").click();
byId("file").onchange = async ({ target }) => {
  const [file] = target.files;
  await importReview(file).then(store, (error) => alert(`${file.name}: ${error.message}`));
  target.value = "";
  show();
};
load();
show();
