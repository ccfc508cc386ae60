"""Message building and SMTP delivery for the send_email tool."""
