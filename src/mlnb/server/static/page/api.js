// Requests to the server: the token, time limits, and waiting while it warms up.

import { byId, say, show } from "./dom.js";
import { inTab } from "./memory.js";

const SILENT_SECONDS = 30;
// A browser reports nothing while it sends, and the server allows a body this long.
const UPLOAD_SECONDS = 60;
const LARGE_BODY = 100_000;
const RETRY_MILLISECONDS = 1000;

/** `isRefusal` says that the server surely did nothing. Otherwise it may have done all that was asked. */
export class RequestError extends Error {
  constructor(message, status, change) {
    super(message);
    this.status = status;
    // The number of the change that a save conflicts with.
    this.change = change;
    // A proxy's 502 or 504, or a server that stops, can come after the work was done. 507 is a full disk.
    this.isRefusal = (status >= 400 && status < 500) || status === 507;
  }
}

/** Gives the reply's JSON. Throws a RequestError, whose message is a sentence; also once `signal` aborts. */
export async function call(route, { query = {}, body, signal, onWait } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  const address = pairs.length > 0 ? `${route}?${new URLSearchParams(pairs)}` : route;
  for (;;) {
    const token = inTab.get("token");
    const { status, reply } = await exchange(address, body && JSON.stringify(body), token, signal);
    if (status === 401) {
      // A request from before the token was entered says nothing about it.
      if (token === inTab.get("token")) askForToken(Boolean(token));
      throw new RequestError("Enter the token first.", status);
    }
    if (status === 200 && reply) {
      if (token) show("signing", false);
      return reply;
    }
    const detail = typeof reply?.detail === "string" ? reply.detail : null;
    if (status !== 503 || !detail?.includes("warming up")) {
      throw new RequestError(detail ? `The server says: ${detail}.` : `The reply cannot be read (status ${status}).`, status, reply?.change);
    }
    onWait?.("The server is warming up. Waiting for it…");
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}

function askForToken(wasWrong) {
  inTab.set("token", "");
  if (wasWrong || byId("signing").hidden) say("token-status", wasWrong ? "That token is wrong." : "", true);
  show("signing", true);
  byId("token").focus();
}

/** One request. Only silence ends it, so a slow reply that keeps coming may take any time. */
async function exchange(route, body, token, signal) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token.replace(/[^!-~]/g, "?")}`;
  const silence = new AbortController();
  let timer, response;
  const allow = (seconds) => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(seconds), 1000 * seconds);
  };
  try {
    allow(SILENT_SECONDS + (body?.length > LARGE_BODY ? UPLOAD_SECONDS : 0));
    const either = AbortSignal.any([silence.signal, signal].filter(Boolean));
    response = await fetch(route, { method: body ? "POST" : "GET", headers, body, signal: either, cache: "no-store" });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let text = ""; ; ) {
      allow(SILENT_SECONDS);
      const { done, value } = await reader.read();
      if (done) return { status: response.status, reply: parsed(text) };
      text += value;
    }
  } catch {
    if (silence.signal.aborted) throw new RequestError(`The server has not answered for ${silence.signal.reason} seconds.`);
    throw new RequestError(response ? "The connection was cut." : "The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
