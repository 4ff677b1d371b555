"""Reads the vector layers of a GeoPackage, projected to the map's own metres."""

import sqlite3
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely

from planner.support.errors import InputError

_ENVELOPE_BYTES = (0, 32, 48, 48, 64)


class GeoPackage:
    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path, self.database = path, database
        self.repairs: list[str] = []
        row = database.execute("SELECT value FROM meta WHERE key = 'projectedCoordSystem'").fetchone()
        if row is None:
            raise InputError(f"{path}: the table `meta` has no projectedCoordSystem.")
        self.target_crs = row[0]
        layers = database.execute(
            "SELECT table_name, column_name, organization, organization_coordsys_id, definition "
            "FROM gpkg_geometry_columns JOIN gpkg_spatial_ref_sys USING (srs_id)"
        )
        self.layers = {
            name: (column, f"EPSG:{code}" if str(authority).upper() == "EPSG" else definition)
            for name, column, authority, code, definition in layers
        }
        self.transformers: dict[str, pyproj.Transformer] = {}

    def rows(self, layer: str, *columns: str, optional: bool = False) -> list[tuple[Any, ...]]:
        """(fid, geometry, *columns) for each feature whose geometry can be read, in the layer's order."""
        if layer not in self.layers:
            if not optional:
                raise InputError(f"{self.path}: not a nuPlan map; it has no layer `{layer}`.")
            self.repairs.append(f"the layer {layer} is missing")
            return []
        geometry_column, crs = self.layers[layer]
        selected = ", ".join(['"' + geometry_column.replace('"', '""') + '"', *columns])
        rows = self.database.execute(f"SELECT rowid, {selected} FROM {layer} ORDER BY rowid").fetchall()
        stored = np.array([well_known_binary(row[1]) for row in rows], object)
        with np.errstate(invalid="ignore"):
            geometries = shapely.from_wkb(stored, on_invalid="ignore")
        geometries = shapely.transform(geometries, self._transformer(crs).transform, interleaved=False)
        xy, owner = shapely.get_coordinates(geometries, return_index=True)
        sound = shapely.get_num_coordinates(geometries) > 0
        sound[owner[~np.isfinite(xy).all(axis=1)]] = False
        self.repairs += [f"{layer} {rows[i][0]} has no readable geometry" for i in np.flatnonzero(~sound)]
        return [(rows[i][0], geometries[i], *rows[i][2:]) for i in np.flatnonzero(sound)]

    def column_or_null(self, layer: str, column: str) -> str:
        """What to ask `rows` for, where a map can be read without the column."""
        if self.database.execute(
            "SELECT 1 FROM pragma_table_info(?) WHERE name = ?", (layer, column)
        ).fetchone():
            return column
        if layer in self.layers:
            self.repairs.append(f"the layer {layer} has no column {column}")
        return "NULL"

    def _transformer(self, crs: str) -> pyproj.Transformer:
        if crs not in self.transformers:
            try:
                self.transformers[crs] = pyproj.Transformer.from_crs(crs, self.target_crs, always_xy=True)
            except pyproj.exceptions.ProjError as error:
                raise InputError(f"{self.path}: unusable coordinate system ({error}).") from error
        return self.transformers[crs]


def well_known_binary(blob: object) -> bytes | None:
    """What follows a GeoPackage geometry's header; None if it has no such header."""
    if not isinstance(blob, bytes) or len(blob) < 8 or blob[:2] != b"GP":
        return None
    envelope = blob[3] >> 1 & 7
    return blob[8 + _ENVELOPE_BYTES[envelope] :] if envelope < len(_ENVELOPE_BYTES) else None
