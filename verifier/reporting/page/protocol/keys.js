// Public keys as people pass them around: a PEM file, or hexadecimal digits.
import { fromBase64, fromHex, hex } from "../encoding/bytes.js";
import { Unreadable } from "../encoding/faults.js";

const PEM = /-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----/;
const ED25519_INFO = /^302a300506032b6570032100(.{64})$/; // SubjectPublicKeyInfo, RFC 8410

export function parseKey(text) {
  const digits = text.replace(/\s/g, "");
  if (/^[0-9a-f]{64}$/i.test(digits)) return fromHex(digits);
  const info = fromBase64((PEM.exec(text)?.[1] ?? text).replace(/\s/g, ""));
  const [, key] = ED25519_INFO.exec(hex(info ?? [])) ?? [];
  if (!key)
    throw new Unreadable("it is not a public key; give the .pub file, or the key's 64 letters and digits");
  return fromHex(key);
}
