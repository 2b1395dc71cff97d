// The person's files: which is which, and reading them.
import { Unreadable, withinLimit } from "../encoding/faults.js";
import { WITNESS_KEY } from "../protocol/cosignatures.js";
import { isLog } from "../protocol/log.js";

export const ROLES = {
  receipt: "Receipt",
  log: "Log",
  rows: "Your data",
  certificate: "Certificate",
  cosignatures: "Witness",
  other: "Not used",
};

const LARGEST_LOG = 2 ** 30;
const LARGEST_DOCUMENT = 2 ** 24;

export async function fileBytes(file, role) {
  withinLimit(file.size, ["log", "cosignatures"].includes(role) ? LARGEST_LOG : LARGEST_DOCUMENT, "it");
  try {
    return new Uint8Array(await file.arrayBuffer());
  } catch {
    throw new Unreadable("the browser could not open it, perhaps because it has changed; add it again");
  }
}

/** By content, since mail programs rename files. Only its name tells an auditor's key from the company's. */
export async function roleOf(file) {
  const start = await fileBytes(file.slice(0, LARGEST_DOCUMENT)).catch(() => new Uint8Array());
  if (isLog(start) || /\.bin$/i.test(file.name)) return "log";
  // Without its zeros, a receipt in UTF-16 is still known, and gets a fitting message.
  const text = new TextDecoder().decode(start).replaceAll("\0", "");
  const [, format] = /"format"\s*:\s*"poul-(\w+)\\?\//.exec(text) ?? [];
  if (format) return ["receipt", "certificate"].includes(format) ? format : "other";
  if (WITNESS_KEY.test(text.slice(0, 1000).trim())) return "witness_key";
  if (/^\s*poul\/[0-9a-f]{64}\s/.test(text)) return "cosignatures";
  if (/^(%PDF|\s*<)/.test(text) || /\.(safetensors|tsr)$/i.test(file.name)) return "other";
  if (/^\W*(BEGIN |[0-9a-f]{64}\s*$)/i.test(text.slice(0, 200)))
    return /audit/i.test(file.name) ? "auditor_key" : "key";
  return "rows";
}
