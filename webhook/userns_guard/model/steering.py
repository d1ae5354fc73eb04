"""What steering adds to a pod's node affinity, for the code that writes it and the code that finds it again."""

from userns_guard.model import keys
from userns_guard.model.selectors import Requirement

STATUS_NOT_INCOMPATIBLE = Requirement(keys.STATUS, "NotIn", ("incompatible",))

# As operator and values, since the policy may rename the operator's label
NOT_RULED_OUT, VOUCHED_FOR = ("NotIn", ("false",)), ("In", ("true",))
OPERATORS_WORD = (NOT_RULED_OUT, VOUCHED_FOR)
STEERING_TESTS = (*OPERATORS_WORD, (STATUS_NOT_INCOMPATIBLE.operator, STATUS_NOT_INCOMPATIBLE.values))
