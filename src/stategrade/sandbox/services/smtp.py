"""Stand in for a mail server, which accepts any login and delivers nothing."""

import asyncio
import logging
import socket
import ssl
from typing import Any

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, Session

from stategrade.core.limits import MAX_SERVICE_MESSAGE_SIZE, format_mib
from stategrade.sandbox.services.base import StandIn
from stategrade.sandbox.services.bodies import list_mail_texts, parse_mail

logging.getLogger("mail.log").disabled = True  # aiosmtpd's, which would hold the logins


class SmtpStandIn(StandIn):
    async def _serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(lambda: _Connection(self), sock=listener, ssl=tls)

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        content = envelope.original_content or b""
        if self.on_receive:
            self.on_receive(self.config.name, [envelope.mail_from, envelope.rcpt_tos, list_mail_texts(content)])
        self._add_row(parse_mail(content, envelope.mail_from or "", envelope.rcpt_tos), len(content))
        return "250 OK"

    async def handle_exception(self, error: Exception) -> str:
        if not isinstance(error, OSError):
            self._report(f"could not read a message: {type(error).__name__}")
        return "554 The stand-in could not read this"


class _Connection(SMTP):
    line_length_limit = MAX_SERVICE_MESSAGE_SIZE  # real servers accept lines that are longer than the standard allows

    def __init__(self, stand_in: SmtpStandIn) -> None:
        super().__init__(
            stand_in,
            hostname="stand-in.test",
            data_size_limit=MAX_SERVICE_MESSAGE_SIZE,
            enable_SMTPUTF8=True,
            tls_context=stand_in.starttls,
            timeout=3600,
            auth_require_tls=False,
            authenticator=lambda *_: AuthResult(success=True),
            loop=asyncio.get_running_loop(),
        )
        self._stand_in = stand_in

    def connection_made(self, transport: Any) -> None:
        if self.transport is None:  # STARTTLS calls this again, with a layer that cannot be aborted once it is closed
            self._stand_in._transports.add(transport)
        super().connection_made(transport)

    async def push(self, status: Any) -> None:
        if isinstance(status, str) and status.startswith("552"):
            self._stand_in._report(f"got a message that is larger than {format_mib(MAX_SERVICE_MESSAGE_SIZE)}")
        elif status == "454 TLS not available":
            self._stand_in._report("was asked for STARTTLS, and has no certificate; give it a `url`, or turn TLS off")
        await super().push(status)
