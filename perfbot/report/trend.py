from perfbot.history.records import Trend
from perfbot.records import to_json


def render(trend: Trend, output_format: str) -> str:
    return to_json(trend)
