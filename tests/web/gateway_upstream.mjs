// The upstream of gateway_test.py. It listens for every kind of connection, and prints the URLs.
// Usage: node gateway_upstream.mjs DIRECTORY CERTIFICATE KEY
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import { Readable, pipeline } from "node:stream";

const [directory, certificate, key] = process.argv.slice(2);
const BLOCK = Buffer.alloc(1_000_000, "0123456789");

async function handleRequest(request, response) {
  const url = new URL(request.url, "http://localhost");
  request.on("error", () => {});
  switch (url.pathname) {
    case "/echo":
      response.writeEarlyHints({ link: "</a>; rel=preload" });
      request.on("end", () => response.addTrailers({ "grpc-status": "0", ...request.trailers }));
      request.pipe(response);
      break;
    case "/upload": {
      let size = 0;
      request.on("data", (data) => (size += data.length));
      request.on("end", () => response.end(`${size}`));
      break;
    }
    case "/download":
      pipeline(Readable.from(Array(Number(url.search.slice(1))).fill(BLOCK)), response, () => {});
      break;
    case "/endless":
      response.write("a");
      break;
    case "/truncated":
      response.write("a", () => (request.stream ?? request.socket).destroy(new Error("reset")));
      break;
    case "/trailers-only":
      request.stream.respond({ ":status": 200, "grpc-status": "5" }, { endStream: true });
      break;
    default:
      response.end(JSON.stringify({ version: request.httpVersion, fields: request.headers }));
  }
}

async function listen(server, scheme, path) {
  server.on("request", handleRequest).listen(path ? { path } : { host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  return path ? `${scheme}:${path}` : `${scheme}://127.0.0.1:${server.address().port}`;
}

const identity = { cert: readFileSync(certificate), key: readFileSync(key) };
console.log(JSON.stringify({
  http: await listen(http.createServer(), "http"),
  h2c: await listen(http2.createServer(), "h2c"),
  https: await listen(http2.createSecureServer(identity), "https"),
  unix: await listen(http.createServer(), "unix", `${directory}/1.sock`),
  "h2c+unix": await listen(http2.createServer(), "h2c+unix", `${directory}/2.sock`),
}));
