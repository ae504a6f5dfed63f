// usage: node node_client.js URL CA_FILE. Sends requests, and prints the responses as JSON.
import {once} from 'node:events';
import {readFileSync} from 'node:fs';

const [url, caFile] = process.argv.slice(2);
const http = await import(url.startsWith('https:') ? 'node:https' : 'node:http');
const agent = new http.Agent({keepAlive: true, maxSockets: 1, ca: readFileSync(caFile)});

// Sends each part of the body only after response data for the previous part has arrived.
async function sendRequest(method, path, parts = []) {
  const request = http.request(url + path, {method, agent});
  const sendNextPart = () => {
    if (parts.length > 0) request.write(parts.shift());
    if (parts.length === 0 && !request.writableEnded) request.end();
  };
  sendNextPart();
  const [response] = await once(request, 'response');
  let body = '';
  response.on('data', data => {
    body += data;
    sendNextPart();
  });
  await once(request, 'close');
  return {status: response.statusCode, body, reused: request.reusedSocket};
}

console.log(JSON.stringify([
  await sendRequest('GET', '/plaintext'),
  await sendRequest('HEAD', '/plaintext'),
  await sendRequest('POST', '/echo', ['one ', 'two ', 'three']),
  await sendRequest('GET', '/absent'),
]));
agent.destroy();
