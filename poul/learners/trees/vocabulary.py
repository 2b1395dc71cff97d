"""The rest of LightGBM's vocabulary, so that a dict of its parameters works, or one name is refused."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from poul.learners.settings import Declared
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout

ALIASES = {
    "objective": "objective_type app application",
    "num_iterations": "n_estimators num_boost_round num_iteration n_iter num_tree num_trees num_round "
    "num_rounds nrounds max_iter",
    "learning_rate": "eta shrinkage_rate",
    "num_leaves": "num_leaf max_leaves max_leaf max_leaf_nodes",
    "min_data_in_leaf": "min_child_samples min_data_per_leaf min_data min_samples_leaf",
    "min_sum_hessian_in_leaf": "min_child_weight min_sum_hessian_per_leaf min_sum_hessian min_hessian",
    "min_gain_to_split": "min_split_gain",
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "reg_lambda lambda l2_regularization",
    "feature_fraction": "colsample_bytree sub_feature",
    "bagging_fraction": "subsample sub_row bagging",
    "bagging_freq": "subsample_freq",
    "max_bin": "max_bins",
    "bin_construct_sample_cnt": "subsample_for_bin",
    "max_delta_step": "max_tree_output max_leaf_output",
    "is_unbalance": "unbalance unbalanced_sets",
    "monotone_constraints": "mc monotone_constraint monotonic_cst",
    "early_stopping_round": "early_stopping_rounds early_stopping n_iter_no_change",
    "metric": "metrics metric_types",
}
# These change no model here: they are about logging, speed and seeds, or about a method that is refused.
IDLE = """
    verbose verbosity silent metric_freq output_freq is_provide_training_metric training_metric
    importance_type num_threads num_thread nthread nthreads n_jobs
    deterministic force_col_wise force_row_wise histogram_pool_size
    tree_learner is_enable_sparse enable_bundle feature_pre_filter use_quantized_grad num_grad_quant_bins
    quant_train_renew_leaf stochastic_rounding random_state random_seed bagging_seed bagging_fraction_seed
    feature_fraction_seed data_random_seed data_seed extra_seed drop_seed objective_seed num_class num_classes
    first_metric_only drop_rate max_drop skip_drop top_rate other_rate linear_lambda fair_c
""".split()  # noqa: SIM905 (a list would take a line for each)
# Trees have no such method, so these names are taken with the one value that turns it off.
FIXED: dict[str, Any] = {
    "boosting boosting_type boost": "gbdt",
    "data_sample_strategy": "bagging",
    "device_type device": "cpu",
    "monotone_constraints_method monotone_constraining_method mc_method": "basic",
    "feature_fraction_bynode colsample_bynode sub_feature_bynode": 1.0,
    "pos_bagging_fraction pos_subsample neg_bagging_fraction neg_subsample sigmoid": 1.0,
    "path_smooth monotone_penalty early_stopping_min_delta": 0.0,
    "extra_trees extra_tree linear_tree linear_trees zero_as_missing reg_sqrt bagging_by_query": False,
    "use_missing": True,
    "interaction_constraints feature_contri max_bin_by_feature categorical_feature": None,
}
_FIXED = {name: value for names, value in FIXED.items() for name in names.split()}
TOLERATED = (*IDLE, *_FIXED)

_L2 = "l2 regression regression_l2 mean_squared_error mse l2_root root_mean_squared_error rmse"
_L1 = "l1 regression_l1 mean_absolute_error mae"
_LOSSES = {name: name for name in ("huber", "quantile", "poisson", "gamma", "tweedie")}
_LOSSES |= dict.fromkeys(_L2.split(), "l2") | dict.fromkeys(_L1.split(), "l1")
_OF_CLASSES = ("binary", "multiclass", "softmax", "cross_entropy", "xentropy")
_OWN_LOSS = ("", "binary_logloss", "multi_logloss", *_OF_CLASSES)


def with_aliases(settings: Mapping[str, Declared]) -> dict[str, Declared]:
    return {
        name: replace(own, aliases=tuple(ALIASES.get(name, "").split())) for name, own in settings.items()
    }


def refuse_other_methods(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if name in _FIXED and value not in (None, _FIXED[name]):
            instead = "give --type NAME=category" if name == "categorical_feature" else "leave it out"
            raise InputError(f"poul's trees have no {name}={value!r}; {instead}")


def objective_for(name: Any, layout: Layout) -> str:
    """Classes have one loss, which the program does not name."""
    name = name.lower() if isinstance(name, str) else name  # as in LightGBM
    if layout.task != "regression":
        if name is not None and name not in _OF_CLASSES:
            remedy = "give --task regression" if str(name) in _LOSSES else "leave it out"
            raise InputError(f"the label holds classes, which take no objective={name!r}; {remedy}")
        return "l2"
    if name is not None and str(name) not in _LOSSES:
        known = ", ".join(sorted(set(_LOSSES.values())))
        raise InputError(f"a regression by trees has no objective={name!r}; choose one of {known}")
    return _LOSSES[name or "l2"]


def metric_for(given: Any, objective: str, layout: Layout) -> str:
    """What early stopping watches. Of several, that is the first."""
    name = str(next(iter(given.split(",") if isinstance(given, str) else given or ()), "")).strip().lower()
    is_regression = layout.task == "regression"
    if name in _OWN_LOSS or (
        is_regression and _LOSSES.get(name, name.removesuffix("_deviance")) == objective
    ):
        return "loss"
    if (metric := _LOSSES.get(name, name)) not in ("l1", "l2", "auc"):
        raise InputError(f"early stopping has no metric={name!r}; choose l1, l2 or auc, or leave it out")
    return metric
