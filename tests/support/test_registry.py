from collections import OrderedDict

import pytest

from planner import InputError
from planner.support.registry import Registry

TABLES = Registry("table", ordered="collections:OrderedDict", absent="no_such_module:Table")


def test_only_the_chosen_entry_is_imported():
    assert TABLES.choose("ordered") is OrderedDict
    with pytest.raises(
        InputError, match=r"table=orderd: must be one of ordered, absent, none\. Did you mean ordered"
    ):
        TABLES.choose("orderd", "none")


def test_a_subclass_of_the_same_name_and_module_is_not_the_registered_class():
    lookalike = type("OrderedDict", (OrderedDict,), {"__module__": "collections"})
    assert (TABLES.name_of(OrderedDict), TABLES.name_of(lookalike)) == ("ordered", None)
