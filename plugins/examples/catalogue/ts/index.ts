// Imports a partner's catalogue of prices, and has the import reviewed in three days.

import axios from "axios";
import { strFromU8, unzipSync } from "fflate";
import Papa from "papaparse";
import { z } from "zod";

import { Failure, context, defineHandler } from "./sdk/index.js";
import * as outbox from "./sdk/outbox.js";
import * as sql from "./sdk/sql.js";

const REVIEW_DELAY_MS = 3 * 24 * 60 * 60 * 1000;
const UPSERT = `INSERT INTO prices VALUES ($1, $2, $3, $4)
  ON CONFLICT (catalogue, sku) DO UPDATE SET name = excluded.name, cents = excluded.cents`;

const Import = z.object({ catalogue: z.string() });
const Catalogue = z.object({ download: z.url() });
const Price = z.object({ sku: z.string(), name: z.string(), cents: z.coerce.number().int() });

export const handler = defineHandler(async (task) => {
  const { catalogue } = task.parse(Import);
  const prices = readPrices(await download(catalogue));
  for (const { sku, name, cents } of prices) sql.execute("shop", UPSERT, [catalogue, sku, name, cents]);
  context.info(`imported ${prices.length} prices`);

  const review = {
    type: "REVIEW_IMPORT",
    id: crypto.randomUUID(),
    catalogue,
    prices: prices.length,
    importedOn: new Date().toISOString().slice(0, 10),
  };
  outbox.send(context.required("reviews"), review, { delayMs: REVIEW_DELAY_MS });
});

/** Returns the catalogue's ZIP file. The host adds the token, and undoes the gzip. */
async function download(name: string): Promise<Uint8Array> {
  const api = axios.create({ baseURL: context.required("api_url"), timeout: 20_000 });
  const catalogue = await api.get(`/catalogues/${encodeURIComponent(name)}`);
  const file = await api.get<ArrayBuffer>(Catalogue.parse(catalogue.data).download, { responseType: "arraybuffer" });
  return new Uint8Array(file.data);
}

function readPrices(zipped: Uint8Array): z.infer<typeof Price>[] {
  const csv = unzipSync(zipped)["prices.csv"];
  if (!csv) throw new Failure("the ZIP file has no prices.csv", "partner_api");
  const { data } = Papa.parse(strFromU8(csv), { header: true, skipEmptyLines: true });
  return z.array(Price).parse(data);
}
