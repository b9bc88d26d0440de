"""Chooses penalties by cross-validation, in scikit-learn pipelines, and draws what was chosen."""

from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thalweg as tw
from thalweg.estimators import LassoCV, LogisticRegressionCV


def fit_and_report(model, X, y):
    """Returns the standardised training rows, as a frame so that they keep their names."""
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas").fit(X, y)
    print(model.result_.summary())
    print(f"score on held-out rows: {pipeline.score(X_test, y_test):.3f}\n")
    return pipeline[:-1].transform(X), y


def main():
    figure = Figure(figsize=(12, 8), layout="constrained")
    top, bottom = figure.subplots(2, 2)

    lasso = LassoCV()
    X, y = fit_and_report(lasso, *load_diabetes(return_X_y=True, as_frame=True, scaled=False))
    tw.plot.cross_validation(lasso, ax=top[0]).set_title("Diabetes: LassoCV")
    tw.plot.path(tw.lasso_path(X, y, lasso.alphas_ * len(y), fit_intercept=True), ax=top[1])
    top[1].axvline(lasso.result_.lam, color="0.3", linestyle="--", linewidth=1)
    top[1].set_title("The path, with lam = n × alpha")

    Cs = [2.0**k for k in range(-6, 7)]
    logistic = LogisticRegressionCV(Cs=Cs, l1_ratios=[0, 1], scoring="neg_log_loss")
    X, y = fit_and_report(logistic, *load_breast_cancer(return_X_y=True, as_frame=True))
    tw.plot.cross_validation(logistic, ax=bottom[0]).set_title("Breast cancer: ridge against L1")
    tw.plot.path(tw.logistic_l1_path(X, y, fit_intercept=True), ax=bottom[1])
    bottom[1].set_title("The L1 path, with lam = 1 / C")

    figure.savefig("model_selection.png", dpi=100)
    print("Saved model_selection.png")


if __name__ == "__main__":
    main()
