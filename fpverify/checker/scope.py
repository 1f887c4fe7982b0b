"""Which blocks and settings each method of proof cannot take. A method refuses them; it never leaves one out."""

from fpverify.claims.claim import Claim
from fpverify.model.decoder import Model


def out_of_scope(method: str, claim: Claim) -> str | None:
    """Why the method does not apply to the claim's models. `solver` is an invariant whose steps Z3 proves."""
    return next(filter(None, (_obstacle(method, model) for model in claim.models)), None)


def _obstacle(method: str, model: Model) -> str | None:
    exact = method in ("automaton", "cases")
    if model.arithmetic.softmax == "online" and (
        exact or method in ("saturation", "invariant", "solver", "pumping")
    ):
        return "it does not handle the online softmax"
    if model.sinusoid_base is not None and exact:
        return "it does not handle sinusoidal positions"
    plain = not any(model.norms) and all(layer.activation == "relu" for layer in model.layers)
    if method == "solver" and not (plain and model.arithmetic.is_basic):
        return "Z3 proves the steps of an invariant only for ReLU, no norms and the first six settings"
    return None
