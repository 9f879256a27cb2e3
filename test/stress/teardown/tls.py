"""A TLS client on OpenSSL in this process, so that its records pass through a Python socket."""

import ctypes
import select
import socket
from ctypes import CFUNCTYPE, c_char_p, c_int, c_uint, c_void_p

from nvme_host.tls import Psk
from support import TIMEOUT

_ssl = ctypes.CDLL("libssl.so.3")
_GiveKey = CFUNCTYPE(c_uint, c_void_p, c_char_p, c_void_p, c_uint, c_void_p, c_uint)
_WANT_READ, _RECORD = 2, 1 << 15


def _call(name: str, *args: object, gives: type = c_int):
    function = getattr(_ssl, name)
    function.restype = gives
    result = function(*args)
    return c_void_p(result) if gives is c_void_p else result


_context = _call("SSL_CTX_new", _call("TLS_client_method", gives=c_void_p), gives=c_void_p)
_call("SSL_CTX_set_ciphersuites", _context, b"TLS_AES_128_GCM_SHA256")


class TlsSocket:
    """Takes the place of a connected socket that does not block."""

    def __init__(self, plain: socket.socket, psk: Psk) -> None:
        def give_key(_ssl, _hint, identity, _room, secret, _secret_room) -> int:
            ctypes.memmove(identity, psk.identity.encode() + b"\0", len(psk.identity) + 1)
            ctypes.memmove(secret, psk.secret, len(psk.secret))
            return len(psk.secret)

        self._plain, self._give_key = plain, _GiveKey(give_key)
        self._buffer = ctypes.create_string_buffer(_RECORD)
        memory = _call("BIO_s_mem", gives=c_void_p)
        self._in, self._out = (_call("BIO_new", memory, gives=c_void_p) for _ in range(2))
        self._session = _call("SSL_new", _context, gives=c_void_p)
        _call("SSL_set_bio", self._session, self._in, self._out)
        _call("SSL_set_psk_client_callback", self._session, self._give_key)
        while (result := _call("SSL_connect", self._session)) != 1:
            assert _call("SSL_get_error", self._session, result) == _WANT_READ, "no handshake"
            self._flush()
            assert select.select([plain], [], [], TIMEOUT)[0] and self._fill(), "no handshake"
        self._flush()

    def __del__(self) -> None:
        _call("SSL_free", self._session)

    def _drain(self, function: str, source: c_void_p) -> bytes:
        data = b""
        while (count := _call(function, source, self._buffer, _RECORD)) > 0:
            data += self._buffer[:count]
        return data

    def _flush(self) -> None:
        self._plain.sendall(self._drain("BIO_read", self._out))

    def _fill(self) -> bool:
        records = self._plain.recv(1 << 17)
        _call("BIO_write", self._in, records, len(records))
        return bool(records)

    def fileno(self) -> int:
        return self._plain.fileno()

    def send(self, data: bytes) -> int:
        count = _call("SSL_write", self._session, bytes(data), len(data))
        self._flush()
        return count

    def recv(self, _size: int) -> bytes:
        while not (data := self._drain("SSL_read", self._session)) and self._fill():
            pass
        return data
