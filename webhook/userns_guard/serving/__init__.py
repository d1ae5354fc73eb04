"""What the webhook and the controller share as long-running processes: logs, the ops port, a live policy."""
