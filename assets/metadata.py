"""Report blocks as Dagster metadata."""

from collections.abc import Iterable

import dagster as dg

from eval_pipeline.reports.formats.blocks import Block, IntervalCell, TableBlock, get_cell_text
from eval_pipeline.reports.formats.markdown import render_markdown

ASSET_GROUP = "evalpipe"


def build_asset_key(name: str) -> dg.AssetKey:
    return dg.AssetKey([ASSET_GROUP, name])


def build_table_metadata(table: TableBlock) -> dg.TableMetadataValue:
    table = table.without(IntervalCell)
    # A check may be titled like another column, and a record's keys must differ.
    columns = [name + " " * table.columns[:index].count(name) for index, name in enumerate(table.columns)]
    records = [dg.TableRecord(dict(zip(columns, map(get_cell_text, row), strict=True))) for row in table.rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(column) for column in columns]))


def build_markdown_metadata(blocks: Iterable[Block]) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(render_markdown(blocks))
