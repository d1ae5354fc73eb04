"""The administrator's settings and exceptions, from the policy file and from namespaces."""
