"""An L1-penalised quadratic, which is also the inner problem of other families."""
