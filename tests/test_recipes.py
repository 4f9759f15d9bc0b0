"""Tiny runs of `metaphase train` on drawn images, which never make a shipped model."""

import json

import pytest

from metaphase.bundles.bundle import SHIPPED
from metaphase_training.recipe import SHIPPED as RECIPES
from metaphase_training.recipe import load_recipe


@pytest.mark.parametrize("name", ["mitosis", "nuclei"])
def test_shipped_bundles_record_the_shipped_recipes(name):
    recipe = load_recipe(name)
    assert type(recipe).model_validate(json.loads((SHIPPED / name / "recipe.json").read_bytes())["recipe"]) == recipe
    assert sum(path.stat().st_size for path in SHIPPED.glob("*/*")) <= 60e6


@pytest.mark.parametrize("name", [path.stem for path in RECIPES.glob("*.yaml")])
def test_every_shipped_recipe_loads_also_from_a_runs_record(name, tmp_path):
    record = {"recipe": load_recipe(name).model_dump(mode="json"), "train_labels_sha256": ""}
    (tmp_path / "recipe.json").write_text(json.dumps(record))
    assert load_recipe(str(tmp_path / "recipe.json")) == load_recipe(name)


def test_a_base_is_found_beside_the_recipe_that_names_it(tmp_path):
    (tmp_path / "common.yaml").write_text("base: nuclei\nseed: 7")
    (tmp_path / "lab.yaml").write_text("base: common.yaml\nname: lab")
    assert load_recipe(str(tmp_path / "lab.yaml")).seed == 7


@pytest.mark.parametrize("stain", ["he", "fluorescence"])
def test_fine_tuning_weighs_the_classes_as_the_shipped_unet_was_trained(stain):
    shipped = load_recipe("nuclei").network_for(stain).labels
    assert load_recipe("fine-tune").labels_for(stain).class_weights == shipped.class_weights


@pytest.mark.parametrize(("name", "stored"), [("nuclei-transfer", True), ("nuclei-experiments", False)])
def test_a_record_with_a_flag_for_self_training_loads(name, stored, tmp_path):
    record = {"recipe": load_recipe(name).model_dump(mode="json") | {"self_training": stored}}
    (tmp_path / "recipe.json").write_text(json.dumps(record | {"train_labels_sha256": ""}))
    assert load_recipe(str(tmp_path / "recipe.json")).self_training == int(stored)
