"""Which codecs each kind of input and head gets."""

from paceline.config import encoders, heads, inputs
from paceline.data.cells.dates import DateFormat
from paceline.data.cells.numbers import NumberFormat
from paceline.data.columns.categories import Categories
from paceline.data.columns.codec import Cells, Codec
from paceline.data.columns.images import Images
from paceline.data.columns.labels import CategoryLabels, MultiLabels, NumberLabels
from paceline.data.columns.ngrams import Bag
from paceline.data.columns.numbers import Dates, Numbers, Vectors
from paceline.data.columns.pretrained import Architecture, Subwords, pixel_statistics
from paceline.data.columns.titles import Titles
from paceline.data.columns.words import Sentences, Words
from paceline.data.profile import ColumnProfile


def fit_input(settings: inputs.Input, cells: Cells, profile: ColumnProfile) -> list[Codec]:
    """`cells` are from training rows."""
    match settings:
        case inputs.TextInput() | inputs.DocumentInput():
            return _fit_text(settings.encoder, cells, settings.lowercase)
        case inputs.ImageInput(encoder=encoders.Pretrained(name=name)):
            return [Images.fit(cells, settings, pixel_statistics(name)), Architecture.fetch(name)]
        case inputs.ImageInput():
            return [Images.fit(cells, settings)]
        case inputs.NumberInput():
            return [Numbers.fit(cells, profile.number_format or NumberFormat())]
        case inputs.DateInput():
            return [Dates.fit(cells, profile.date_format or DateFormat())]
        case inputs.CategoryInput():
            return [Categories.fit(cells, settings.min_count)]
        case inputs.VectorInput():
            return [Vectors.fit(cells)]


def fit_head(settings: heads.Head, cells: Cells, profile: ColumnProfile, rows: int) -> Codec:
    match settings:
        case heads.CategoryHead():
            return CategoryLabels.fit(cells, profile, settings)
        case heads.MultilabelHead():
            return MultiLabels.fit(cells, profile, settings.separator, rows)
        case heads.NumberHead():
            return NumberLabels.fit(cells, profile.number_format or NumberFormat())
        case heads.TextHead():
            return Titles.fit(cells, settings)


def _fit_text(encoder: encoders.TextEncoder, cells: Cells, lowercase: bool) -> list[Codec]:
    match encoder:
        case encoders.Ngrams():
            return [Bag.fit(cells, encoder, lowercase)]
        case encoders.Lstm():
            return [Words.fit(cells, encoder, lowercase)]
        case encoders.Hybrid():
            return [Bag.fit(cells, encoder.ngrams, lowercase), Words.fit(cells, encoder.lstm, lowercase)]
        case encoders.Hierarchical():
            return [Sentences.fit_documents(cells, encoder, lowercase)]
        case encoders.Pretrained():
            return [Subwords.fetch(encoder), Architecture.fetch(encoder.name)]
        case encoders.Custom():
            return [Words.fit(cells, encoders.Lstm(min_count=2), lowercase)]
