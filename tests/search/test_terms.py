"""Tests of search term matching through each database's full-text index."""

from uuid import uuid4

import pytest

from approvals.models import IndexEntry
from approvals.search.terms import extract_terms, parse_query_terms

pytestmark = pytest.mark.usefixtures("no_checkpoint_file")
MATCHING_QUERIES = [
    ("Refund ORD-10482 today", ["10482", "ord-10482", "ORD10482", "#10482", "today refund", "refu", "ORD–10482"]),
    ('{"order":10482,"total":"12.50"}', ["10482", "12.50"]),
    ("write to customer17@example.com.", ["customer17@example.com", "example.com", "customer17"]),
    ("בקשה להזמנה מספר ב-10482, תשלומים", ["הזמנה", "10482", "תשלום", "בַּקָּשָׁה"]),
    ("İSTANBUL'da KIRIK siparişi", ["istanbul", "İstanbul’da", "kırık", "sipariş", "siparis"]),
    ("注文10482の商品が破損していました", ["破損", "商品が破損", "10482", "損", "注文１０４８２"]),
    ("包裹一直没有送到。상품이 파손되었습니다", ["没有", "파손"]),
    ("وصل المنتج ١٠٤٨٢", ["منتج", "10482"]),
    ("สินค้าเสียหาย उत्पाद टूटा", ["เสียหาย", "टूटा"]),
    ("Die Größe, cafe\u0301, pay\u200bment", ["GRÖSSE", "café", "payment"]),
    (r'{"name": "\u05d3\u05e0\u05d4", "note": "one\ntwo"} C:\new', ["דנה", "two", "new"]),
    ("key " + "9f86d081884c7d65" * 4, ["9F86D081884C7D65" * 4]),
    ("a\0b \udc80 it's", ["a b", "it's", "it's & !b", "b:* | '", 'a" -\\']),
]
NON_MATCHING_QUERIES = [
    ("ORD-104821 and ORD-910482", ["10482", "ORD-10482"]),
    ("ORD-7 cost 10482", ["ORD-10482", "ord missing", "ord OR missing"]),
    ("customer5@example.com has 17", ["customer17@example.com"]),
    ("京都と東北", ["東京"]),
    ("がす", ["かす"]),
]


def matches_query(text, query):
    index_entry = IndexEntry.objects.create(run_id=uuid4(), subject_id=uuid4(), terms=" ".join(extract_terms([text])))
    return IndexEntry.objects.filter(
        id=index_entry.id,
        terms__contains_terms=[term for word_terms in parse_query_terms(query) for term in word_terms],
    ).exists()


def test_queries_match_across_scripts_case_and_punctuation(db):
    assert [
        (text, query) for text, queries in MATCHING_QUERIES for query in queries if not matches_query(text, query)
    ] == []


def test_similar_but_different_text_does_not_match(db):
    assert [
        (text, query) for text, queries in NON_MATCHING_QUERIES for query in queries if matches_query(text, query)
    ] == []
