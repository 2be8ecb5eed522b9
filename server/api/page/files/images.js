// The images that wait in the composer for the next message.

import { byId, element, setText } from "./dom.js";

const THUMBNAIL_PIXELS = 192;

function readAsUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("load", () => resolve(reader.result));
    reader.addEventListener("error", () => reject(reader.error));
    reader.readAsDataURL(file);
  });
}

/** On a canvas, since the page's policy lets it load images from the server alone. */
export function thumbnail({ name, bitmap }) {
  const canvas = element("canvas", "thumbnail");
  canvas.width = bitmap.width;
  canvas.height = bitmap.height;
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", name);
  return canvas;
}

/** The file goes to the server as it is. Only the `bitmap` is made smaller. */
async function load(file) {
  const whole = await createImageBitmap(file);
  const scale = Math.min(1, THUMBNAIL_PIXELS / Math.max(whole.width, whole.height));
  const bitmap = await createImageBitmap(whole, {
    resizeWidth: Math.ceil(whole.width * scale),
    resizeHeight: Math.ceil(whole.height * scale),
    resizeQuality: "medium",
  });
  whole.close();
  return { name: file.name, bitmap, url: await readAsUrl(file) };
}

export class Attachments {
  #picker = byId("image-files");
  #images = [];
  #allowed = false;
  #reading = Promise.resolve();

  constructor() {
    byId("add-image").addEventListener("click", () => this.#picker.click());
    this.#picker.addEventListener("change", () => {
      this.#add([...this.#picker.files]);
      this.#picker.value = "";
    });
    byId("message").addEventListener("paste", (event) => {
      // Text that is copied from a document often comes with a picture of itself.
      if (event.clipboardData.getData("text/rtf")) return;
      this.#accept(event, event.clipboardData);
    });
    // Anywhere, or the browser would leave the page for the file.
    document.addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
    document.addEventListener("drop", (event) => this.#accept(event, event.dataTransfer));
  }

  /** Whether the model sees images. */
  allow(allowed) {
    this.#allowed = allowed;
    byId("add-image").hidden = !allowed;
  }

  /** Settles once all the files that were given have been read. */
  get ready() {
    return this.#reading;
  }

  get isEmpty() {
    return this.#images.length === 0;
  }

  take() {
    const images = this.#images;
    setText(byId("image-error"), "");
    this.#show([]);
    return images;
  }

  putBack(images) {
    this.#show([...images, ...this.#images]);
  }

  #accept(event, { files }) {
    if (files.length === 0) return;
    event.preventDefault();
    this.#add([...files]);
  }

  #add(files) {
    const complain = (text) => setText(byId("image-error"), text);
    complain(this.#allowed ? "" : "This model does not take images.");
    if (!this.#allowed) return;
    this.#reading = this.#reading.then(async () => {
      for (const file of files) {
        const known = this.#picker.accept.split(",").includes(file.type);
        const image = known && (await load(file).catch(() => null));
        if (image) this.#show([...this.#images, image]);
        else complain(`${file.name} cannot be read as a PNG, JPEG or WebP image.`);
      }
    });
  }

  #show(images) {
    this.#images = images;
    const entries = images.map((image) => {
      const remove = element("button", "", "×");
      remove.type = "button";
      remove.setAttribute("aria-label", `Remove ${image.name}`);
      remove.addEventListener("click", () => {
        this.#show(this.#images.filter((other) => other !== image));
        byId("message").focus();
      });
      return element("li", "", thumbnail(image), remove);
    });
    byId("attachments").replaceChildren(...entries);
  }
}
