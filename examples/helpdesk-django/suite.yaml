database: ${HELPDESK_DATABASE_URL}
now: 2026-03-16T10:00:00Z
app:
  command: [gunicorn, -b, "127.0.0.1:{port}", "django.core.wsgi:get_wsgi_application()"]
  env:
    DJANGO_SETTINGS_MODULE: settings
    DATABASE_URL: "{database_url}"
    EMAIL_HOST: "{mail_host}"
    EMAIL_PORT: "{mail_port}"
  openapi: /openapi
  tools: [listTickets, retrieveTicket, createTicket, partialUpdateTicket, createFollowUp]
  headers: {Authorization: Token only-for-this-example}
  reuse: true
services:
  mail: smtp
free_text: [helpdesk_followup.comment, helpdesk_ticket.description, helpdesk_ticket.resolution]
generated: [helpdesk_ticket.secret_key]
settle_time: 0  # it commits and sends its mail before it answers
