"""A ValidatingWebhookConfiguration or MutatingWebhookConfiguration: whom each entry calls, and which CAs it trusts."""

from userns_guard.model.wire import Object, Wire


class ServiceReference(Wire):
    namespace: str = ""
    name: str = ""


class WebhookClientConfig(Wire):
    ca_bundle: bytes = b""
    service: ServiceReference = ServiceReference()


class WebhookEntry(Wire):
    name: str = ""
    client_config: WebhookClientConfig = WebhookClientConfig()


class WebhookConfiguration(Object):
    webhooks: tuple[WebhookEntry, ...] = ()
