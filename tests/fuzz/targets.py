"""The fuzz targets and their seed corpora. Add any input that finds a bug to CORPUS.

An input starts with the setting bytes that its NAME_fuzz.c consumes, followed by those of fuzz.h.
"""

import gzip
import subprocess
from pathlib import Path

FUZZ_DIRECTORY = Path(__file__).resolve().parent
ROOT = FUZZ_DIRECTORY.parent.parent
DNS_HEADER = b"\0\1\x81"
PROXY_V2 = b"\r\n\r\n\0\r\nQUIT\n"

KV_DIRECTORY = ROOT / "examples" / "kv"

# Extra sources, for targets whose code is not in a library.
SOURCES = {"kv_request": [KV_DIRECTORY / name for name in ("decoder.c", "inline.c", "reply.c")]}


def encode_steps(setting_bits, *steps):
    """Each step is (opcode, flags, stream, payload); see http2_steps.h."""
    steps = [(4, 0, 0, b""), (4, 1, 0, b""), *steps]
    encoded = [bytes([*numbers, len(payload)]) + payload for *numbers, payload in steps]
    return bytes([setting_bits]) + b"".join(encoded)


# HPACK blocks.
HTTP2_GET = b"\x82\x86\x84\1\1a"
HTTP2_POST = b"\x83\x86\4\2/s\1\1a"
HTTP2_LENGTH = b"\x0f\x0d\0012"
HTTP2_FIELD = b"\x40\1x\1y"

CORPUS = {
    "address": [b"10.0.0.1:80", b"[fe80::1%1]:1", b" *:0 ", b"a.example:8", b"unix:@a", b"[::1"],
    "delimiter": [b"\2aab\0\0xaaabaabyaab", b"\0;\4\5a;bcdef;", b"\1--\0\x1f" + b"x" * 300 + b"--"],
    "dns_response": [
        b"\0" + DNS_HEADER + b"\x80\0\1\0\2\0\0\0\0\1a\0\0\1\0\1"
        b"\xc0\x0c\0\5\0\1\0\0\0\5\0\3\1b\0\xc0\x1f\0\1\0\1\0\0\0\5\0\4\x7f\0\0\1",
        b"\1" + DNS_HEADER + b"\x83\0\1\0\0\0\1\0\0\1a\0\0\x1c\0\1"
        b"\0\0\6\0\1\0\0\0\5\0\x16\0\0" + b"\0\0\0\1" * 5,
        b"\2" + DNS_HEADER + b"\x80\0\1\0\1\0\0\0\0\1a\0\0\x0c\0\1"
        b"\xc0\x0c\0\x0c\0\1\0\0\0\5\0\2\xc0\x1f",
    ],
    "fixed": [b"\2\0\0abcdefg", b"\xff\0\x1c" + b"x" * 600],
    "form_text": [b"a=1+%41&b&=%&a=%00", b'b; a="%3B" ;c==', b" a\r\n\n\r\0b\r"],
    "kv_request": [
        b"\0*2\r\n$3\r\nGET\r\n$0\r\n\r\n*0\r\n*-1\r\n*1\r\n$9\r\nab",
        b"\5set \"a\\x41\\n\" 'b\\'c'\r\n\n\"open\n",
        b"\4*1\r\n$300\r\n" + b"x" * 300 + b"\r\n*1\r\n$-1\r\n",
    ],
    "http2_client": [
        encode_steps(0, (1, 4, 1, b"\x08\003103"), (1, 4, 1, b"\x88" + HTTP2_LENGTH),
                     (0, 0, 1, b"ab"), (1, 5, 1, HTTP2_FIELD)),
        encode_steps(0x44, (16, 3, 1, b""), (17, 200, 1, b""), (1, 4, 3, b"\x88"), (21, 0, 1, b""),
                     (12, 3, 3, b""), (8, 0, 0, b"\0\1\0\0"), (8, 0, 3, b"\0\1\0\0"),
                     (22, 0, 1, b""), (18, 0, 1, b""), (0, 1, 3, b""), (20, 0, 0, b"")),
        encode_steps(0xBA, (16, 102, 1, b""), (16, 1, 2, b""), (3, 0, 3, b"\0\0\0\7"),
                     (6, 0, 0, bytes(8)), (7, 0, 0, b"\0\0\0\1\0\0\0\0"), (13, 255, 0, b"")),
    ],
    "http2_server": [
        encode_steps(0x80, (1, 5, 1, HTTP2_GET + b"\x0f\x11\1a\x0f\x11\1b"),
                     (1, 0, 3, HTTP2_GET), (9, 4, 3, HTTP2_LENGTH), (0, 8, 3, b"\1ab\0"),
                     (1, 5, 3, HTTP2_FIELD)),
        encode_steps(0x44, (1, 4, 1, HTTP2_POST), (16, 0, 0, b""), (21, 0, 0, b""), (12, 3, 1, b""),
                     (14, 20, 0, b""), (22, 0, 0, b""), (17, 200, 0, b""), (14, 255, 0, b""),
                     (8, 0, 0, b"\0\2\0\0"), (8, 0, 1, b"\0\2\0\0"), (0, 1, 1, b"")),
        encode_steps(0xBA, (1, 4, 1, HTTP2_POST), (3, 0, 1, b"\0\0\0\x08"), (23, 0, 0, b""),
                     (1, 4, 3, HTTP2_POST + b"\x0f\x14\x0c100-continue"), (15, 0, 0, b""),
                     (6, 1, 0, bytes(8)), (13, 100, 0, b""), (19, 9, 0, b""), (20, 0, 0, b"")),
    ],
    "http_parser": [
        b"\0\0\0\3GET http://[::1]:8/a?b HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
        b"Connection: upgrade, close\r\nUpgrade: b\r\nContent-Length: 1, 1\r\n\r\nx",
        b"\0\x20\x50\0PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
        b'1;a="b"\r\nx\r\n0\r\nA: b\r\n\r\nCONNECT a:1 HTTP/1.0\r\n\r\n',
        b"\1\0\0\5HTTP/1.1 100\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\n c\r\n\r\nto the end",
    ],
    "length": [
        b"\0\0\0\0\1\0\0\0\0\0\2hi\0\0\0\0",
        b"\1\0\1\xfe\0\0\5T\4hiU\1",
        b"\x08\1\0\2\1\0\0" + b"\xff" * 8,
    ],
    "line": [b"\0\0a\r\n\nb", b"\4\5abc\nabcd\n", b"\0\x20" + b"x" * 400 + b"\na\nb\n"],
    "multipart": [
        b"\0\0boundary=b\nx\r\n--b \r\nContent-Disposition: form-data; name=a\r\n\r\n"
        b"\r\n--\r\r\n--b--\r\n",
        b'\x50\xffa="\\""; boundary="b c"\n--b c\r\ncontent-disposition:form-data;\r\n name="\\"";'
        b'filename="%22"; filename*=utf-8\'\'%41\r\nContent-Type: a/b\r\n'
        b"Content-Transfer-Encoding: 8bit\r\n\r\n" + b"x\r\n-" * 50 + b"\r\n--b c--",
    ],
    "pem": [
        b"text\n-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----",
        b"-----BEGIN X-----\n-----END X----------BEGIN TRUSTED CERTIFICATE-----\r\nMA",
        b"\xef\xbb\xbf-----BEGIN ",
    ],
    "proxy_protocol": [
        b"\0PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\nrest",
        b"\5PROXY TCP6 ::1 2001:db8::1 65535 0\r\n",
        b"\x09PROXY UNKNOWN\r\nrest",
        b"\0" + PROXY_V2 + b"\x20\0\0\0rest",
        b"\4" + PROXY_V2 + b"\x21\x11\0\x10" + bytes(range(16)) + b"rest",
        b"\x08" + PROXY_V2 + b"\x21\x21\0\x24" + bytes(range(36)),
        b"\x10" + PROXY_V2 + b"\x21\x31\0\xd8" + b"/" * 216,
    ],
    "proxy_reply": [
        b"\0\3HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\nA: b\r\n c\r\n\r\nrest",
        b"\0\5HTTP/1.1 407 No\r\nContent-Length: 2\r\n\r\nno",
        b"\1\0\5\0\5\0\0\3\1a\0\1rest",
        b"\1\x09\5\2\1\0\5\0\0\4" + bytes(18) + b"rest",
        b"\1\4\5\0\5\5\0\1" + bytes(6),
    ],
    "url_resolve": [
        b"https://a:1/b/c?d\n../.././e/..?f#g",
        b"[::1%251]\n//g/./",
        b"a?b\nHTTP://[::1]:2/../c",
    ],
    "varint": [b"\0\0\2hi\0\x81\0x", b"\0\4" + b"\xff" * 10, b"\0\x14\x80\1" + b"x" * 128],
    "web_decompressor": [
        b"\0\x10\0" + gzip.compress(b"abc" * 99, mtime=0) * 2,
        b"\1\1\0\x0b\1\x80abc\3",
        b"\2\2\1" + b"\x28\xb5\x2f\xfd\x20\3\x19\0\0abc" * 2,
    ],
    "web_rewrite": [
        b"\0Connection:a, X-Forwarded-For\nA:/b/../%2e.;\nX_Forwarded_For:1\nHost:h\nTE:trailers",
        b"\1X-Forwarded-For:1\nx-forwarded-for:\nForwarded:a\nKeep-Alive:1\nExpect:100-continue",
        b"\0Location:http://up/v1//a\nTransfer-Encoding:chunked\nX-Forwarded-Proto:https",
    ],
    "web_router": [
        b"\3\x84\2\x07\3\x86\0\0\0\1%61/b%20c",
        b"\4\x28\x14\xd6\1\x63\0\x40\0\x50\0\2\x84\x82\x83\x86",
        b"\1\x60\0\0\0\0a/.%2e/b%2f//%",
    ],
    "web_files": [
        b"\x64bytes=0-0, -7,90-,5-99999999999999999999999",
        b'\1"a,b", W/"0123456789abcdef", *',
        b"\1Sun, 06 Nov 1994 08:49:37 GMT",
        b"\1Sunday, 06-Nov-94 08:49:60 GMT",
        b"\1Sun Nov  6 08:49:37 1994",
        b"\0gzip;q=0.5 , br ; q=.501, identity;q=0, *",
        b"\0/.well-known/a%20b/%2e%2E/c%2fd.txt",
        b"\0application/problem+json ; charset=utf-8",
    ],
    "web_tunnel": [
        b"\x89\0\x82\x7e\0\2ab\x88\xff" + bytes(7) + b"\1maskx",
        b": a\nretry: 1\rdata: b\r\n\r\nid: 2\n\ndata",
    ],
    "websocket_extension": [
        b'\x3fx; a="b\\"", permessage-deflate; client_max_window_bits; server_max_window_bits="9"',
        b"\xc0permessage-deflate; server_no_context_takeover; client_max_window_bits=8",
    ],
    "websocket_frames": [
        b"\0\xff\5\x01\x82\0\0\0\0a\xc3\x89\x80\1\2\3\4\x80\x81\0\0\0\0\xa9",
        b"\1\xff\x09\x82\x7e\0\x80" + b"x" * 128 + b"\x88\4\3\xe8ok",
        b"\3\xff\0\xc1\7\xf2\x48\xcd\xc9\xc9\7\0\xc1\5\xf2\0\x11\0\0",
    ],
}


def list_names():
    paths = FUZZ_DIRECTORY.glob("*_fuzz.c")
    return sorted(path.name.removesuffix("_fuzz.c") for path in paths)


def build_target(name, directory, compiler, link_inputs):
    """`link_inputs` are the sources and libraries to link, which must include main."""
    program = directory / f"{name}_fuzz"
    flags = ["-std=c23", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Wextra", "-Werror"]
    flags += [f"-I{ROOT / subdirectory}" for subdirectory in ("include", "src", "tests")]
    sources = [FUZZ_DIRECTORY / f"{name}_fuzz.c", FUZZ_DIRECTORY / "fuzz.c", *SOURCES.get(name, [])]
    command = [*compiler, *flags, *sources, *link_inputs, "-pthread", "-o", program]
    subprocess.run(command, check=True)
    return program


def write_corpus(name, directory):
    corpus = directory / f"{name}_corpus"
    corpus.mkdir(exist_ok=True)
    for index, content in enumerate(CORPUS[name]):
        (corpus / f"seed{index}").write_bytes(content)
    return corpus
