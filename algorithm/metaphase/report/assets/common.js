const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const summary = data.summary;
const number = (value, digits = 0) =>
  value == null ? "–" : value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const area = (mm2) => `${number(mm2, mm2 < 0.1 ? 3 : 2)} mm²`;

// Children that are strings become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showFigures(figures) {
  byId("figures").replaceChildren(
    ...figures.map(([id, title, value, remark]) =>
      element("div", { className: "figure" }, title, element("strong", { id }, value), element("small", {}, remark)),
    ),
  );
}

function showNotes(notes) {
  byId("notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
  byId("notes").hidden = !notes.length;
}

for (const part of document.querySelectorAll("[data-task]")) part.hidden = part.dataset.task !== summary.task;
byId("name").textContent = data.name;
byId("about").textContent =
  `For research use only. metaphase ${summary.version}, model ${summary.model}, threshold ${summary.threshold}. ` +
  `${number(summary.width_px)} × ${number(summary.height_px)} px at ${number(summary.mpp, 3)} µm/px.`;
