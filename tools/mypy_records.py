"""A mypy plugin that checks `record.but(...)` against the record's fields, as `dataclasses.replace` is."""

from collections.abc import Callable

from mypy.nodes import ARG_NAMED_OPT, Var
from mypy.plugin import MethodSigContext, Plugin
from mypy.types import FunctionLike, Instance, Type, get_proper_type

_RECORD = "vft.common.records.Record"


class RecordPlugin(Plugin):
    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        return _signature_from_fields if fullname.endswith(".but") else None


def _signature_from_fields(context: MethodSigContext) -> FunctionLike:
    record = get_proper_type(context.type)
    if not isinstance(record, Instance) or not record.type.has_base(_RECORD):
        return context.default_signature
    fields: dict[str, Type] = {
        name: symbol.node.type
        for base in reversed(record.type.mro)
        if base.has_base(_RECORD)
        for name, symbol in base.names.items()
        if isinstance(symbol.node, Var)
        and symbol.node.type
        and not (symbol.node.is_classvar or symbol.plugin_generated)
    }
    return context.default_signature.copy_modified(
        arg_names=list(fields), arg_types=list(fields.values()), arg_kinds=[ARG_NAMED_OPT] * len(fields)
    )


def plugin(version: str) -> type[Plugin]:
    return RecordPlugin
