// Prints the echo of a WebSocket message, and then the code with which the connection closes.
const socket = new WebSocket(process.argv[2]);
socket.onopen = () => socket.send("a".repeat(100_000));
socket.onmessage = (event) => console.log(event.data.length);
socket.onclose = (event) => console.log(event.code, event.wasClean);
