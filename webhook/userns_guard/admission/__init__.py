"""The webhook. A review travels one way: bytes -> typed record -> Decision -> reply."""
