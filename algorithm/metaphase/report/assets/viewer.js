// A canvas that pans and zooms over a box of the image. Positions are in full-resolution pixels.
class Viewer {
  constructor(canvas, box, tiles, drawMarks) {
    Object.assign(this, { canvas, box, drawMarks, zoom: 1, x: (box[0] + box[2]) / 2, y: (box[1] + box[3]) / 2 });
    this.tiles = tiles.map((tile) => ({ ...tile, image: element("img", { src: tile.picture, onload: () => this.redraw() }) }));
    new ResizeObserver(() => this.redraw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.zoomAt(event), { passive: false });
    canvas.onpointermove = (event) => {
      if (event.buttons) this.look(this.x - event.movementX / this.scale, this.y - event.movementY / this.scale, this.zoom);
    };
  }

  get scale() {
    const [left, top, right, bottom] = this.box;
    return this.zoom * Math.min(this.canvas.clientWidth / (right - left), this.canvas.clientHeight / (bottom - top));
  }

  at(event) {
    const { clientWidth, clientHeight } = this.canvas;
    return [this.x + (event.offsetX - clientWidth / 2) / this.scale, this.y + (event.offsetY - clientHeight / 2) / this.scale];
  }

  look(x, y, zoom) {
    const [left, top, right, bottom] = this.box;
    Object.assign(this, { x: Math.min(Math.max(x, left), right), y: Math.min(Math.max(y, top), bottom), zoom });
    this.redraw();
  }

  zoomAt(event) {
    event.preventDefault();
    const [x, y] = this.at(event);
    const zoom = Math.min(Math.max(this.zoom * Math.exp(-event.deltaY / 300), 1), 40);
    this.look(x + ((this.x - x) * this.zoom) / zoom, y + ((this.y - y) * this.zoom) / zoom, zoom);
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      const { canvas, scale } = this;
      const [width, height, pen] = [canvas.clientWidth, canvas.clientHeight, canvas.getContext("2d")];
      Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
      pen.scale(devicePixelRatio, devicePixelRatio);
      pen.save();
      pen.transform(scale, 0, 0, scale, width / 2 - this.x * scale, height / 2 - this.y * scale);
      pen.imageSmoothingQuality = "high";
      for (const { image, box } of this.tiles) pen.drawImage(image, box[0], box[1], box[2] + 0.5 / scale, box[3] + 0.5 / scale);
      pen.lineWidth = 2 / scale;
      pen.strokeStyle = "#1565c0";
      for (const ring of data.outline) pen.stroke(new Path2D(`M${ring.join("L")}`));
      this.drawMarks(pen, scale);
      pen.restore();
      drawScaleBar(pen, scale / summary.mpp_x, height);
    });
  }
}

function drawScaleBar(pen, pixelsPerUm, height) {
  const decade = 10 ** Math.floor(Math.log10(120 / pixelsPerUm));
  const um = [5, 2, 1].map((step) => step * decade).find((length) => length * pixelsPerUm <= 120);
  pen.fillStyle = "#ffffffdd";
  pen.fillRect(6, height - 32, Math.max(um * pixelsPerUm, 44) + 12, 26);
  pen.fillStyle = "#1d2433";
  pen.fillRect(12, height - 12, um * pixelsPerUm, 2);
  pen.font = "12px system-ui";
  pen.fillText(um < 1000 ? `${um} µm` : `${um / 1000} mm`, 12, height - 17);
}

function drawRing(pen, x, y, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.stroke();
}

function densityMap() {
  const values = data.density.flat();
  const peak = Math.max(...values);
  const colours = values.map((value) => value / (peak || 1)).flatMap((share) => [255 - 47 * share, 230 * (1 - share), 0, 190 * share]);
  const canvas = element("canvas", { width: data.density[0].length, height: data.density.length });
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colours), canvas.width), 0, 0);
  byId("peak").textContent = `${number(peak, peak < 100 ? 1 : 0)} per mm², as detected`;
  return canvas;
}

function makeViewers(drawFieldMarks) {
  const whole = [0, 0, summary.width_px, summary.height_px];
  const [left, top, right, bottom] = data.field;
  const shown = [Math.max(left, 0), Math.max(top, 0), Math.min(right, whole[2]), Math.min(bottom, whole[3])];
  const heat = densityMap();
  const overview = new Viewer(byId("overview"), whole, [{ box: whole, picture: data.overview }], (pen) => {
    if (byId("show-density").checked) pen.drawImage(heat, ...whole);
    pen.strokeStyle = "#1d2433";
    pen.strokeRect(shown[0], shown[1], shown[2] - shown[0], shown[3] - shown[1]);
  });
  const field = new Viewer(byId("field"), shown, data.tiles, (pen, scale) => byId("show-marks").checked && drawFieldMarks(pen, scale));
  byId("show-density").onchange = () => overview.redraw();
  byId("show-marks").onchange = () => field.redraw();
  return field;
}
