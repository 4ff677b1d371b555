"""The least of the GeoPackage standard that GDAL needs to read vector layers."""

import sqlite3
import struct
from typing import Any

import numpy as np
import pyproj
import shapely

from planner.datasets.town.database import insert

WGS84 = 4326

_SCHEMA = """
PRAGMA application_id = 0x47504B47;
PRAGMA user_version = 10200;
CREATE TABLE gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
CREATE TABLE gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
    description TEXT DEFAULT '', last_change DATETIME NOT NULL DEFAULT '2021-01-01T00:00:00.000Z',
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER);
CREATE TABLE gpkg_geometry_columns (
    table_name TEXT NOT NULL PRIMARY KEY, column_name TEXT NOT NULL, geometry_type_name TEXT NOT NULL,
    srs_id INTEGER NOT NULL, z TINYINT NOT NULL, m TINYINT NOT NULL);
CREATE TABLE meta (fid INTEGER PRIMARY KEY, key TEXT, value TEXT);
INSERT INTO gpkg_contents (table_name, data_type) VALUES ('meta', 'attributes');
"""
_GEOMETRY_HEADER = struct.pack("<2sBBi", b"GP", 0, 1, WGS84)  # little-endian, with no envelope
_COLUMN_TYPES = {int: "INTEGER", float: "REAL", str: "TEXT"}


def write_layers(database: sqlite3.Connection, layers: dict[str, list[dict[str, Any]]], epsg: int) -> None:
    """Store rows of `fid`, `geom` and attributes as nuPlan does: in degrees, with `epsg` noted in `meta`."""
    database.executescript(_SCHEMA)
    database.executemany(
        "INSERT INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, NULL)",
        [
            ("Undefined Cartesian", -1, "NONE", -1, "undefined"),
            ("Undefined geographic", 0, "NONE", 0, "undefined"),
            ("WGS 84", WGS84, "EPSG", WGS84, pyproj.CRS(WGS84).to_wkt("WKT1_GDAL")),
        ],
    )
    insert(database, "meta", key="projectedCoordSystem", value=f"epsg:{epsg}")
    to_degrees = pyproj.Transformer.from_crs(epsg, WGS84, always_xy=True).transform
    for name, rows in layers.items():
        shape = rows[0]["geom"].geom_type.upper() if rows else "POLYGON"
        types = {key: type(value) for row in rows for key, value in row.items() if key not in ("fid", "geom")}
        columns = "".join(f", {key} {_COLUMN_TYPES[kind]}" for key, kind in types.items())
        database.execute(f"CREATE TABLE {name} (fid INTEGER PRIMARY KEY, geom {shape}{columns})")
        insert(database, "gpkg_contents", table_name=name, data_type="features", srs_id=WGS84)
        database.execute(
            "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)", (name, shape, WGS84)
        )
        shapes = shapely.transform(
            np.array([row["geom"] for row in rows], object), to_degrees, interleaved=False
        )
        blobs = [_GEOMETRY_HEADER + wkb for wkb in shapely.to_wkb(shapes, byte_order=1)]
        insert(database, name, geom=blobs, **{key: [row.get(key) for row in rows] for key in ["fid", *types]})
