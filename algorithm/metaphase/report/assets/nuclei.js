byId("field-title").textContent = "Densest field";
showFigures([
  ["count", "Nuclei", number(summary.count), summary.stain === "he" ? "H&E" : `fluorescence, channel ${summary.channel}`],
  ["rate", "Per mm²", number(summary.count_per_mm2), "of tissue"],
  ["tissue", "Tissue", area(summary.tissue_area_mm2), summary.region ? "within the outlines" : "in the whole image"],
]);
makeViewers((pen, scale) => {
  const side = Math.max(2 / scale, 1.5 / summary.mpp);
  pen.fillStyle = "#00e676";
  for (const [x, y] of data.nuclei) pen.fillRect(x - side / 2, y - side / 2, side, side);
});
