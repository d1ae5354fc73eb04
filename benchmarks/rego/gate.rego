package main

import data.checks

deny contains message if {
	some message in checks.refusals(input.metadata.namespace, input.metadata.name, input.spec.template.spec)
}
